/* Passes over a total on the CPU. A strip of values is widened to 64 bits and then folded, so that
 * the number of loops is that of the types plus that of the folds, and not their product. */

#include "common/util.h"
#include "kernels/cpu_isa.h"
#include "kernels/simd.h"

#include "kernels/pass_rules.h" /* after simd.h, which sets the width of a word */

enum { STRIP = 256 };

struct strip {
    const struct pass *pass;
    gpusum_type type, sum_type;
    char *values;
    uint64_t *sums;
    size_t count;
};

INLINE void widen_from(gpusum_type type, bool exact, uint64_t *restrict wide,
                       const void *restrict values, size_t count)
{
    if (exact && !element_is(type, TYPE_FLOAT))
        for (size_t i = 0; i < count; i++)
            wide[i] = exact_from_element(type, element_load(type, values, i));
    else
        for (size_t i = 0; i < count; i++)
            wide[i] = f64_bits(real_from_element(type, element_load(type, values, i)));
}

static void widen(gpusum_type type, bool exact, uint64_t *wide, const void *values, size_t count)
{
    switch (type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        widen_from(GPUSUM_##NAME, exact, wide, values, count);                                     \
        break;
        GPUSUM_TYPES(X)
#undef X
    default:
        unreachable();
    }
}

/* Each of these returns whether any element is bad. */

INLINE bool fold_terms(gpusum_type sum_type, bool empty, const struct pass *pass,
                       const uint64_t *before, const uint64_t *restrict terms, uint64_t *after,
                       size_t count)
{
    const double weight = pass->weight;
    const bool masks = pass->masks;
    uint64_t any_bad = 0;
#pragma GCC ivdep /* `after` is `before`, or apart from it */
    for (size_t i = 0; i < count; i++) {
        bool bad;
        if (sum_type == GPUSUM_F64)
            after[i] = f64_bits(real_fold(empty ? REAL_START : f64_from_bits(before[i]), weight,
                                          f64_from_bits(terms[i]), empty, masks, &bad));
        else
            after[i] = exact_fold(sum_type, empty ? 0 : before[i], terms[i], &bad);
        any_bad |= bad;
    }
    return any_bad;
}

static bool fold(const struct strip *strip)
{
    const struct pass *pass = strip->pass;
    const size_t count = strip->count;
    alignas(CACHE_LINE) uint64_t terms[STRIP], spare[STRIP];
    const uint64_t *before = strip->sums;
    uint64_t *after = pass->kind == PASS_FOLD ? strip->sums : spare;
    bool exact = folds_exactly(strip->type, pass->weighted);
    widen(strip->type, exact, terms, strip->values, count);
    if (!exact && strip->sum_type != GPUSUM_F64 && !pass->empty) {
        widen(strip->sum_type, false, spare, before, count);
        before = spare;
    }
#define FOLD(sum_type)                                                                             \
    (pass->empty ? fold_terms(sum_type, true, pass, before, terms, after, count)                   \
                 : fold_terms(sum_type, false, pass, before, terms, after, count))
    if (!exact)
        return FOLD(GPUSUM_F64);
    return strip->sum_type == GPUSUM_I64 ? FOLD(GPUSUM_I64) : FOLD(GPUSUM_U64);
#undef FOLD
}

INLINE bool round_from(gpusum_type sum_type, gpusum_type type, const struct strip *strip)
{
    const uint64_t *restrict sums = strip->sums;
    char *restrict values = strip->values;
    const bool mean = strip->pass->mean;
    const double divisor = strip->pass->weight;
    const size_t count = strip->count;
    uint64_t any_bad = 0;
    for (size_t i = 0; i < count; i++) {
        bool bad;
        element_store(type, values, i, round_sum(sum_type, type, mean, divisor, sums[i], &bad));
        any_bad |= bad;
    }
    return any_bad;
}

static bool round_strip(const struct strip *strip)
{
    const gpusum_type exact = strip->sum_type == GPUSUM_I64 ? GPUSUM_I64 : GPUSUM_U64;
    switch (strip->type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        return strip->sum_type == GPUSUM_F64 ? round_from(GPUSUM_F64, GPUSUM_##NAME, strip)        \
                                             : round_from(exact, GPUSUM_##NAME, strip);
        GPUSUM_TYPES(X)
#undef X
    default:
        unreachable();
    }
}

/* Elements `at` to `at + count` of a span. A fold was checked first, so it finds none bad. */
static bool run_strip(const struct pass *pass, const struct pass_span *span, uint64_t at,
                      size_t count)
{
    const struct strip strip = {pass,
                                span->type,
                                span->sum_type,
                                span->values + at * type_size(span->type),
                                pass->sums + span->first + at,
                                count};
    return pass->kind == PASS_ROUND ? round_strip(&strip) : fold(&strip) && pass->kind != PASS_FOLD;
}

uint64_t CPU_KERNEL(cpu_pass, CPU_ISA)(const struct pass *pass, const struct pass_span *span,
                                       uint64_t at, uint64_t end)
{
    for (; at < end; at += STRIP) {
        if (!run_strip(pass, span, at, MIN(STRIP, end - at)))
            continue;
        while (!run_strip(pass, span, at, 1))
            at++;
        return span->first + at;
    }
    return SUM_IN_RANGE;
}
