#include "tests/unit/sum_trial.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "common/util.h"
#include "protocol/names.h"
#include "tests/unit/sum_reference.h"

enum { GUARD = 64, GUARD_BYTE = 0x5a };

uint64_t trial_random(void)
{
    static unsigned short state[3] = {1, 2, 3};
    uint64_t high = (uint32_t)jrand48(state);
    return high << 32 | (uint32_t)jrand48(state);
}

static char *allocate(size_t bytes)
{
    void *memory;
    if (posix_memalign(&memory, GUARD, bytes) != 0)
        abort();
    return memory;
}

struct trial trial_new(struct sum_spec spec, size_t count, struct layout layout)
{
    assert_int_equal(sum_check(&spec, nullptr), GPUSUM_OK);
    size_t bytes = count * type_size(spec.type), out_bytes = count * type_size(spec.out_type);
    struct trial trial = {spec, count, .variant = (unsigned)trial_random()};
    trial.out = GUARD + layout.out;
    trial.operands = roundup(trial.out + out_bytes + GUARD, GUARD) + layout.operands;
    trial.stride = roundup(bytes + GUARD, GUARD) + layout.stride;
    trial.bytes = trial.operands + (spec.operands - 1) * trial.stride +
                  count * type_size(sum_type_of(&spec, spec.operands - 1));
    if (layout.in_place)
        trial.out = trial.operands + (layout.in_place - 1) * trial.stride;
    trial.memory = memset(allocate(trial.bytes), GUARD_BYTE, trial.bytes);
    for (unsigned k = 0; k < spec.operands; k++)
        memset(trial.memory + trial.operands + k * trial.stride, 0,
               count * type_size(sum_type_of(&spec, k)));
    return trial;
}

void trial_free(struct trial *trial)
{
    free(trial->memory);
}

static char *term_at(const struct trial *trial, unsigned operand, size_t index)
{
    return trial->memory + trial->operands + operand * trial->stride +
           index * type_size(sum_type_of(&trial->spec, operand));
}

void trial_set(struct trial *trial, size_t index, const uint64_t *terms)
{
    for (unsigned k = 0; k < trial->spec.operands; k++)
        memcpy(term_at(trial, k, index), &terms[k], type_size(sum_type_of(&trial->spec, k)));
}

static uint64_t element(gpusum_type type, const char *at)
{
    uint64_t bits = 0;
    memcpy(&bits, at, type_size(type));
    return bits;
}

static void expect(const struct trial *trial, bool right, const char *what, uint64_t got,
                   uint64_t wanted)
{
    const struct sum_spec *spec = &trial->spec;
    if (!right)
        fail_msg("%s is %#" PRIx64 ", not %#" PRIx64 ": %u x %zu %s%s to %s, overflow mode %u%s%s; "
                 "operands at %zu, stride %zu, result at %zu",
                 what, got, wanted, spec->operands, trial->count, type_name(spec->type),
                 spec->types ? " and others" : "", type_name(spec->out_type), spec->overflow,
                 spec->weights ? ", weights" : "", spec->mean ? ", mean" : "", trial->operands,
                 trial->stride, trial->out);
}

/* Returns the index of the first element out of range. Compares those before it with `out`, unless
 * that is NULL. */
static uint64_t compare(const struct trial *trial, const char *out)
{
    const struct sum_spec *spec = &trial->spec;
    uint64_t terms[GPUSUM_MAX_OPERANDS], wanted;
    for (size_t i = 0; i < trial->count; i++) {
        for (unsigned k = 0; k < spec->operands; k++)
            terms[k] = element(sum_type_of(spec, k), term_at(trial, k, i));
        if (!reference_sum(spec, terms, &wanted))
            return i;
        uint64_t got = out ? element(spec->out_type, out + i * type_size(spec->out_type)) : wanted;
        expect(trial, reference_same(spec->out_type, got, wanted), "an element", got, wanted);
    }
    return SUM_IN_RANGE;
}

void trial_check(const struct trial *trial, trial_device *device)
{
    struct trial after = *trial;
    after.memory = memcpy(allocate(trial->bytes), trial->memory, trial->bytes);
    uint64_t bad = device(&after);
    uint64_t wanted = compare(trial, bad == SUM_IN_RANGE ? after.memory + after.out : nullptr);
    expect(trial, bad == wanted, "the first bad index", bad, wanted);

    size_t end = trial->out + trial->count * type_size(trial->spec.out_type);
    assert_memory_equal(after.memory, trial->memory, trial->out);
    assert_memory_equal(after.memory + end, trial->memory + end, trial->bytes - end);
    trial_free(&after);
}
