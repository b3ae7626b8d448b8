/* The rules for what may be asked, and the look-ups of types and statuses. */
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/util.h"
#include "protocol/names.h"
#include "protocol/sum.h"

static const struct sum_spec pair = {.type = GPUSUM_U16, .out_type = GPUSUM_U16, .operands = 2};

static void names_lead_back_to_their_types(void **)
{
    gpusum_type found;
    for (gpusum_type type = 1; type_valid(type); type++)
        assert_true(type_parse(type_name(type), &found) && found == type);
    assert_false(type_parse("f8", &found) || type_parse("", &found));
    assert_false(type_valid(0) || type_valid(TYPE_COUNT + 1));
    assert_string_equal(status_name(GPUSUM_NO_BLOCK), "no_block");
    assert_string_equal(status_name((gpusum_status)STATUS_COUNT), "unknown");
}

static void only_floats_narrow_and_only_integers_give_integers(void **)
{
    assert_true(sum_can_give(type_set_of(GPUSUM_U16), GPUSUM_I32));
    assert_true(sum_can_give(type_set_of(GPUSUM_F64), GPUSUM_BF16));
    assert_true(sum_can_give(type_set_of(GPUSUM_I64), GPUSUM_F16));
    assert_true(sum_can_give(type_set_of(GPUSUM_I64) | type_set_of(GPUSUM_U8), GPUSUM_U16));
    assert_false(sum_can_give(type_set_of(GPUSUM_F16), GPUSUM_I64));
    assert_false(sum_can_give(type_set_of(GPUSUM_F16) | type_set_of(GPUSUM_I8), GPUSUM_I64));
    assert_false(sum_can_give(type_set_of(GPUSUM_I8), GPUSUM_U64));
    assert_false(sum_can_give(type_set_of(GPUSUM_U32), GPUSUM_I32));
}

static void bf16_is_promoted_to_what_holds_it(void **)
{
    const type_set bf16 = type_set_of(GPUSUM_BF16);
    assert_int_equal(type_promote(bf16 | type_set_of(GPUSUM_U8)), GPUSUM_BF16);
    assert_int_equal(type_promote(bf16 | type_set_of(GPUSUM_F16)), GPUSUM_F32);
    assert_int_equal(type_promote(bf16 | type_set_of(GPUSUM_I32)), GPUSUM_F64);
}

static void a_sum_takes_1_to_1024_operands(void **)
{
    struct sum_spec spec = pair;
    for (spec.operands = 0; spec.operands < 2000; spec.operands++)
        assert_int_equal(sum_check(&spec, nullptr),
                         spec.operands >= 1 && spec.operands <= 1024 ? GPUSUM_OK : GPUSUM_INVALID);
}

static void weights_are_finite_and_a_mean_can_divide_by_them(void **)
{
    const struct {
        double weights[2];
        gpusum_status sum, mean;
    } cases[] = {
        {{-1, 0.5}, GPUSUM_OK, GPUSUM_OK},
        {{1, -1}, GPUSUM_OK, GPUSUM_INVALID},
        {{DBL_MAX, DBL_MAX}, GPUSUM_OK, GPUSUM_INVALID},
        {{1, NAN}, GPUSUM_INVALID, GPUSUM_INVALID},
        {{-INFINITY, 1}, GPUSUM_INVALID, GPUSUM_INVALID},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sum_spec spec = pair;
        spec.weights = cases[i].weights;
        assert_int_equal(sum_check(&spec, nullptr), cases[i].sum);
        spec.mean = true;
        assert_int_equal(sum_check(&spec, nullptr), cases[i].mean);
    }
}

static void the_result_may_be_an_operand_but_not_overlap_one(void **)
{
    char bytes[64] = {0};
    const char *operand = bytes + 32;
    for (int shift = -20; shift <= 20; shift++) {
        struct sum_spec spec = pair;
        assert_int_equal(sum_clobbers(&spec, 0, 4, (uintptr_t)operand, (uintptr_t)operand + shift),
                         shift != 0 && shift > -8 && shift < 8);
        spec.out_type = GPUSUM_U32;
        assert_int_equal(sum_clobbers(&spec, 0, 4, (uintptr_t)operand, (uintptr_t)operand + shift),
                         shift > -16 && shift < 8);
        assert_false(sum_clobbers(&spec, 0, 0, (uintptr_t)operand, (uintptr_t)operand + shift));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_lead_back_to_their_types),
        cmocka_unit_test(only_floats_narrow_and_only_integers_give_integers),
        cmocka_unit_test(bf16_is_promoted_to_what_holds_it),
        cmocka_unit_test(a_sum_takes_1_to_1024_operands),
        cmocka_unit_test(weights_are_finite_and_a_mean_can_divide_by_them),
        cmocka_unit_test(the_result_may_be_an_operand_but_not_overlap_one),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
