#include "tests/unit/sum_suite.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "common/util.h"
#include "protocol/names.h"
#include "tests/unit/sum_reference.h"

#define EXACT (INT64_C(1) << 53)

static const struct layout ALIGNED;
static trial_device *device;

static struct sum_spec plain(gpusum_type type, unsigned operands, gpusum_overflow overflow)
{
    return (struct sum_spec){type, type, overflow, operands, .weights = nullptr};
}

/* Any bits, or ones near zero, a limit, 2^53 or 1. */
static uint64_t random_element(gpusum_type type)
{
    uint64_t bits = trial_random(), pick = trial_random(), mask = reference_mask(type);
    uint64_t near = bits % 5 - 2, sign = pick >> 63 ? mask / 2 + 1 : 0;
    bool is_float = type_kind(type) == TYPE_FLOAT;
    switch (pick % 5) {
    case 0:
        return bits & mask;
    case 1:
        return (sign + near) & mask;
    case 2:
        return (is_float ? reference_float(type, sign ? INFINITY : -INFINITY) + near
                         : (sign ? EXACT : -EXACT) + near) &
               mask;
    case 3:
        return (is_float ? sign : 0) | (bits & mask) >> (pick >> 8) % (8 * type_size(type));
    default:
        return is_float ? reference_float(type, (double)(int64_t)bits * 0x1p-60)
                        : (bits % 64 - 8) & mask;
    }
}

/* Checks random operands whose sums are in range; then, if any turned up, with two that are not. */
static void check_random(struct sum_spec spec, size_t count, struct layout layout)
{
    struct trial trial = trial_new(spec, count, layout);
    uint64_t terms[GPUSUM_MAX_OPERANDS], bad[GPUSUM_MAX_OPERANDS], result;
    bool found_bad = false;
    for (size_t i = 0; i < count; i++) {
        for (unsigned k = 0; k < spec.operands; k++)
            terms[k] = random_element(sum_type_of(&spec, k));
        if (!reference_sum(&spec, terms, &result)) {
            found_bad = true;
            memcpy(bad, terms, spec.operands * sizeof *terms);
            for (unsigned k = 0; k < spec.operands; k++)
                terms[k] %= 16;
        }
        if (reference_sum(&spec, terms, &result))
            trial_set(&trial, i, terms);
    }
    trial_check(&trial, device);
    if (found_bad) {
        trial_set(&trial, trial_random() % count, bad);
        trial_set(&trial, trial_random() % count, bad);
        trial_check(&trial, device);
    }
    trial_free(&trial);
}

static void every_type_mode_and_result_type(void **)
{
    static const double weights[] = {0.1, -1.5, 3, 0, 1e-3};
    for (gpusum_type type = 1; type_valid(type); type++)
        for (gpusum_type out_type = 1; type_valid(out_type); out_type++)
            for (gpusum_overflow mode = 0; mode <= GPUSUM_OVERFLOW_SATURATE; mode++) {
                bool mode_matters = type_kind(out_type) != TYPE_FLOAT || out_type == type;
                if (!sum_can_give(type_set_of(type), out_type) || (mode && !mode_matters))
                    continue;
                const struct sum_spec specs[] = {
                    {type, out_type, mode, 1, .weights = nullptr},
                    {type, out_type, mode, 2, .weights = nullptr},
                    {type, out_type, mode, 3, .weights = nullptr},
                    {type, out_type, mode, 6, .mean = true},
                    {type, out_type, mode, 2, .weights = weights},
                    {type, out_type, mode, 5, true, .weights = weights},
                };
                for (size_t i = 0; i < COUNT_OF(specs); i++)
                    check_random(specs[i], 531, ALIGNED);
            }
}

static void odd_lengths(void **)
{
    static const size_t counts[] = {1, 2, 3, 7, 8, 9, 15, 16, 17, 63, 64, 65, 1023, 2048, 16411};
    for (gpusum_type type = 1; type_valid(type); type++)
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            for (unsigned operands = 2; operands <= 3; operands++)
                check_random(plain(type, operands, i % 3), counts[i], ALIGNED);
}

static void unaligned_and_in_place(void **)
{
    static const struct layout layouts[] = {
        {1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0},  {8, 8, 8, 0},  {16, 16, 48, 0}, {3, 5, 7, 0},
        {0, 0, 0, 1}, {0, 0, 0, 2}, {24, 0, 0, 1}, {1, 62, 0, 2}, {2, 4, 60, 0},
    };
    for (gpusum_type type = 1; type_valid(type); type++)
        for (size_t i = 0; i < COUNT_OF(layouts); i++) {
            check_random(plain(type, 2, GPUSUM_OVERFLOW_ERROR), 5, layouts[i]);
            check_random(plain(type, 2, i % 3), 301, layouts[i]);
            struct sum_spec mean = {type, type, i % 3, 3, .mean = true};
            if (!layouts[i].in_place)
                mean.out_type = GPUSUM_F64;
            check_random(mean, 2101, layouts[i]);
        }
}

/* Each pair of types into each result that it may give. They are summed as a pair, and with a third
 * operand of the first type. */
static void every_pair_of_types(void **)
{
    static const double weights[] = {0.1, -1.5, 3};
    for (gpusum_type a = 1; type_valid(a); a++)
        for (gpusum_type b = 1; type_valid(b); b++)
            for (gpusum_type out_type = 1; a != b && type_valid(out_type); out_type++) {
                if (!sum_can_give(type_set_of(a) | type_set_of(b), out_type))
                    continue;
                const uint8_t types[] = {a, b, a};
                struct sum_spec spec = {.out_type = out_type, (a + b) % 3, .operands = 2};
                sum_set_types(&spec, types);
                check_random(spec, 139, ALIGNED);
                spec.operands = 3;
                spec.overflow = out_type % 3;
                spec.weights = weights;
                spec.mean = a < b;
                check_random(spec, 41, ALIGNED);
            }
}

/* The types take turns, up to the most operands. Results that are narrower, wider and in place meet
 * every length of a last share. */
static void many_types_in_any_layout(void **)
{
    static const struct layout layouts[] = {{0}, {1, 0, 0, 0}, {0, 2, 0, 0}, {0, 0, 4, 0}};
    uint8_t types[GPUSUM_MAX_OPERANDS];
    for (gpusum_type out_type = 1; type_valid(out_type); out_type++) {
        const unsigned usable = type_kind(out_type) == TYPE_FLOAT ? TYPE_COUNT : GPUSUM_U64;
        for (unsigned k = 0; k < GPUSUM_MAX_OPERANDS; k++)
            types[k] = 1 + (out_type - 1 + k) % usable;
        struct sum_spec spec = {
            .out_type = out_type, GPUSUM_OVERFLOW_SATURATE, GPUSUM_MAX_OPERANDS};
        sum_set_types(&spec, types);
        check_random(spec, 9, ALIGNED);
        spec.operands = usable;
        spec.overflow = out_type % 3;
        for (size_t count = 1; count <= 17; count++)
            check_random(spec, count, ALIGNED);
        for (size_t i = 0; i < COUNT_OF(layouts); i++)
            check_random(spec, 1031, layouts[i]);
        check_random(spec, 1031, (struct layout){.in_place = 1});
    }
}

static void the_most_operands(void **)
{
    double weights[GPUSUM_MAX_OPERANDS];
    uint64_t largest[GPUSUM_MAX_OPERANDS];
    for (unsigned k = 0; k < GPUSUM_MAX_OPERANDS; k++)
        weights[k] = 1.0 / (k + 1);
    for (gpusum_type type = 1; type_valid(type); type++) {
        struct sum_spec spec = plain(type, GPUSUM_MAX_OPERANDS, GPUSUM_OVERFLOW_SATURATE);
        if (type_holds(GPUSUM_I64, type))
            spec.out_type = GPUSUM_I64;
        struct trial trial = trial_new(spec, 37, ALIGNED);
        for (size_t i = 0; i < trial.count; i++) {
            for (unsigned k = 0; k < spec.operands; k++)
                largest[k] = type_kind(type) == TYPE_FLOAT
                                 ? reference_float(type, (double)i + 1.0 / (k + 1))
                                 : reference_mask(type) / (1 + i % 2) + i % 3 - 1;
            trial_set(&trial, i, largest);
        }
        trial_check(&trial, device);
        trial.spec.weights = weights;
        trial.spec.mean = true;
        trial_check(&trial, device);
        trial_free(&trial);
    }
}

static void every_8_bit_pair(void **)
{
    for (gpusum_type type = GPUSUM_I8; type <= GPUSUM_U8; type++) {
        struct trial trial = trial_new(plain(type, 2, 0), 1 << 16, ALIGNED);
        for (size_t i = 0; i < trial.count; i++)
            trial_set(&trial, i, (uint64_t[]){i >> 8, i});
        for (gpusum_overflow mode = 0; mode <= GPUSUM_OVERFLOW_SATURATE; mode++) {
            trial.spec.overflow = mode;
            trial_check(&trial, device);
        }
        trial_free(&trial);
    }
}

/* Each value and the next: as a pair, halved into a tie, and a hair to either side of that tie,
 * which rounding through f32 would lose. */
static void every_16_bit_float_tie(void **)
{
    static const double halves[][2] = {{0.5, 0.5}, {0.5, 0.5 + 0x1p-40}, {0.5, 0.5 - 0x1p-40}};
    for (gpusum_type type = GPUSUM_F16; type <= GPUSUM_BF16; type++) {
        struct trial trial = trial_new(plain(type, 2, 0), 1 << 16, ALIGNED);
        for (size_t i = 0; i < trial.count; i++)
            trial_set(&trial, i, (uint64_t[]){i, i + 1});
        trial_check(&trial, device);
        for (size_t i = 0; i < COUNT_OF(halves); i++) {
            trial.spec.weights = halves[i];
            trial_check(&trial, device);
        }
        trial_free(&trial);
    }
}

/* The bad elements grow back from the end, so each place is the first in its turn. */
static void the_first_bad_element_is_named(void **)
{
    for (gpusum_type type = 1; type_valid(type); type++)
        for (unsigned operands = 2; type_kind(type) != TYPE_FLOAT && operands <= 3; operands++) {
            struct trial trial = trial_new(plain(type, operands, GPUSUM_OVERFLOW_ERROR),
                                           operands == 2 ? 83 / type_size(type) + 2 : 19,
                                           (struct layout){.out = 48});
            uint64_t max = reference_mask(type) >> (type_kind(type) == TYPE_SIGNED);
            for (size_t i = trial.count; i-- > 0;) {
                trial_set(&trial, i, (uint64_t[]){max, 1, 0});
                trial_check(&trial, device);
            }
            trial_free(&trial);
        }
}

/* Answers worked out on paper, which hold the reference to the rules as well. */
static void known_answers(void **)
{
    enum { ERROR, WRAP, SATURATE, OUT_OF_RANGE = 0xbad };
    const struct {
        gpusum_type type;
        unsigned overflow, operands;
        bool mean;
        double weights[3];
        uint64_t terms[3], result;
    } cases[] = {
        {GPUSUM_I8, ERROR, 3, false, {0}, {127, 127, 0x80}, 126},
        {GPUSUM_I64, ERROR, 3, false, {0}, {INT64_MAX, INT64_MAX, -INT64_MAX}, INT64_MAX},
        {GPUSUM_I64, SATURATE, 3, false, {0}, {INT64_MIN, INT64_MIN, INT64_MAX}, INT64_MIN},
        {GPUSUM_U64, ERROR, 3, false, {0}, {UINT64_MAX, UINT64_MAX, 2}, OUT_OF_RANGE},
        {GPUSUM_U8, ERROR, 2, true, {0}, {2, 3}, 2},
        {GPUSUM_U8, ERROR, 2, true, {0}, {3, 4}, 4},
        {GPUSUM_I64, ERROR, 2, true, {0}, {-3, -4}, -4},
        {GPUSUM_I64, ERROR, 2, true, {0}, {EXACT / 4 + 1, EXACT / 4 + 2}, EXACT / 4 + 2},
        {GPUSUM_U8, ERROR, 2, false, {0.5, -1}, {1, 1}, 0},
        {GPUSUM_U8, ERROR, 2, false, {1, 0.5}, {255, 1}, OUT_OF_RANGE},
        {GPUSUM_U64, WRAP, 2, false, {1, -1}, {1, 2}, UINT64_MAX},
        {GPUSUM_U64, SATURATE, 2, false, {1, -1}, {1, 2}, 0},
        {GPUSUM_I64, ERROR, 2, true, {0}, {-EXACT, -EXACT}, -EXACT},
        {GPUSUM_I64, WRAP, 2, false, {1, 0}, {1, EXACT + 1}, OUT_OF_RANGE},
        {GPUSUM_U64, SATURATE, 2, false, {1, 1}, {EXACT, 2}, OUT_OF_RANGE},
        {GPUSUM_I8, SATURATE, 2, false, {1e308, -1e308}, {9, 9}, OUT_OF_RANGE},
        {GPUSUM_F16, ERROR, 2, false, {0}, {0x7bff, 0x4bff}, 0x7bff}, /* 65504 + just under 16 */
        {GPUSUM_F16, ERROR, 2, false, {0}, {0x7bff, 0x4c00}, 0x7c00},
        {GPUSUM_F16, ERROR, 3, false, {0}, {0x6800, 0x3c00, 1}, 0x6801}, /* 2048 + 1 + 2^-24 */
        {GPUSUM_BF16, ERROR, 2, false, {0.5, 0x1p-40}, {1, 1}, 1},
        {GPUSUM_F32, ERROR, 2, false, {0}, {1, 2}, 3},
        {GPUSUM_F32, ERROR, 3, true, {0}, {1U << 31, 1U << 31, 1U << 31}, 1U << 31},
        /* A fused multiply-add would leave the error of the second product. */
        {GPUSUM_F64, ERROR, 2, false, {0.1, -0.1}, {0x3fd5555555555555, 0x3fd5555555555555}, 0},
        /* Divisors that are powers of two: a tie, and one whose inverse overflows. */
        {GPUSUM_F64, ERROR, 2, true, {0}, {1, 2}, 2},
        {GPUSUM_U8, ERROR, 2, true, {0x1p-1070, 0x1p-1070}, {3, 5}, 4},
        /* 49 * (1 / 49) is not 1. */
        {GPUSUM_F64, ERROR, 2, true, {48, 1}, {0x3ffULL << 52, 0x3ffULL << 52}, 0x3ffULL << 52},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sum_spec spec = plain(cases[i].type, cases[i].operands, cases[i].overflow);
        spec.mean = cases[i].mean;
        spec.weights = cases[i].weights[0] ? cases[i].weights : nullptr;
        uint64_t result;
        bool in_range = reference_sum(&spec, cases[i].terms, &result);
        assert_int_equal(in_range ? result : OUT_OF_RANGE, cases[i].result);

        struct trial trial = trial_new(spec, 67, ALIGNED);
        for (size_t index = 5; index < trial.count; index++)
            trial_set(&trial, index, cases[i].terms);
        trial_check(&trial, device);
        trial_free(&trial);
    }
}

int sum_suite_run(const char *name, trial_device *under_test)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_answers),
        cmocka_unit_test(every_type_mode_and_result_type),
        cmocka_unit_test(odd_lengths),
        cmocka_unit_test(unaligned_and_in_place),
        cmocka_unit_test(every_pair_of_types),
        cmocka_unit_test(many_types_in_any_layout),
        cmocka_unit_test(the_most_operands),
        cmocka_unit_test(every_8_bit_pair),
        cmocka_unit_test(every_16_bit_float_tie),
        cmocka_unit_test(the_first_bad_element_is_named),
    };
    device = under_test;
    print_message("Sums on %s\n", name);
    return cmocka_run_group_tests_name(name, tests, nullptr, nullptr);
}
