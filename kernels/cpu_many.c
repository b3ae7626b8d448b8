/* Every sum but a pair on the CPU. A strip of running sums stays in the first-level cache while
 * each operand is added to it in turn; the compiler vectorises the loops over it. */

#include "common/util.h"
#include "kernels/cpu_isa.h"
#include "kernels/simd.h"

enum {
    STRIP = 128, /* elements: few enough that loads and arithmetic overlap */
    AHEAD = 16,  /* how many turns early an operand's part of a strip is prefetched */
};

struct strip {
    alignas(CACHE_LINE) union {
        double real[STRIP];
        struct {
            uint64_t low[STRIP];
            int64_t high[STRIP];
        };
    };
    int32_t small[STRIP];
    float floats[STRIP]; /* f16 goes through these, in and out */
    char results[STRIP * sizeof(uint64_t)];
};

/* For a memset of known size gcc emits a string instruction, which waits for streaming stores. */
INLINE void clear(void *memory, size_t bytes)
{
#pragma GCC unroll 64
    for (size_t at = 0; at < bytes; at += sizeof(word))
        memcpy((char *)memory + at, &(word){0}, sizeof(word));
}

/* Where a strip lies. */
struct span {
    const struct sum_spec *spec;
    const void *const *operands;
    size_t first, count; /* in elements */
};

/* Returns operand k's part of the strip, and prefetches that of a later turn. The hardware
 * would not: it follows only a few arrays at once, and cannot foresee a jump between them. */
INLINE const void *take_terms(const struct span *span, unsigned k, gpusum_type type)
{
    const unsigned operands = span->spec->operands, turn = k + AHEAD, next = turn % operands;
    const size_t size = type_size(sum_type_of(span->spec, next));
    const uintptr_t ahead =
        (uintptr_t)span->operands[next] + (span->first + turn / operands * span->count) * size;
    for (size_t at = 0; at < span->count * size; at += CACHE_LINE)
        __builtin_prefetch((const void *)(ahead + at));
    return (const char *)span->operands[k] + span->first * element_size(type);
}

typedef void operand_adder(gpusum_type type, const struct span *span, unsigned k,
                           struct strip *strip);

/* Calls `add` for each operand, with its type as a constant. */
INLINE void each_operand(const struct span *span, struct strip *strip, operand_adder *add)
{
    for (unsigned k = 0; k < span->spec->operands; k++) {
        switch (sum_type_of(span->spec, k)) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        add(GPUSUM_##NAME, span, k, strip);                                                        \
        break;
            GPUSUM_TYPES(X)
#undef X
        default:
            unreachable();
        }
    }
}

/* Small integers with no weights are as exact in 32 bits as in f64, and much quicker. */
INLINE bool is_small(gpusum_type type)
{
    return !element_is(type, TYPE_FLOAT) && element_size(type) <= 2;
}

/* The compiler drops the round trip through f64. */
INLINE void add_small(gpusum_type type, const struct span *span, unsigned k, struct strip *strip)
{
    if (!is_small(type))
        unreachable();
    const size_t count = span->count;
    const void *restrict terms = take_terms(span, k, type);
    int32_t *restrict sums = strip->small;
    for (size_t i = 0; i < count; i++)
        sums[i] += (int32_t)real_from_element(type, element_load(type, terms, i));
}

INLINE void add_terms(gpusum_type type, bool to_float, double *restrict sums, double weight,
                      const void *restrict terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = real_add(type, to_float, sums[i], weight, element_load(type, terms, i));
}

INLINE void add_real(gpusum_type type, const struct span *span, unsigned k, struct strip *strip)
{
    const struct sum_spec *spec = span->spec;
    const double weight = spec->weights ? spec->weights[k] : 1;
    const void *terms = take_terms(span, k, type);
    if (type == GPUSUM_F16) {
        f16s_to_f32s(strip->floats, terms, span->count);
        add_terms(GPUSUM_F32, true, strip->real, weight, strip->floats, span->count);
    } else {
        add_terms(type, element_is(spec->out_type, TYPE_FLOAT), strip->real, weight, terms,
                  span->count);
    }
}

INLINE void add_wide(gpusum_type type, const struct span *span, unsigned k, struct strip *strip)
{
    if (element_is(type, TYPE_FLOAT))
        unreachable();
    if (is_small(type)) {
        add_small(type, span, k, strip);
        return;
    }
    const size_t count = span->count;
    const void *terms = take_terms(span, k, type);
    for (size_t i = 0; i < count; i++)
        wide_add(type, &strip->low[i], &strip->high[i], element_load(type, terms, i));
}

/* Returns how many results come before the first one out of range. */
INLINE size_t round_reals_to(gpusum_type type, gpusum_overflow overflow,
                             const double *restrict sums, void *restrict results, size_t count)
{
    bool bad;
    uint64_t any_bad = 0;
    for (size_t i = 0; i < count; i++) {
        element_store(type, results, i, real_result(type, overflow, sums[i], &bad));
        any_bad |= bad;
    }
    for (size_t i = 0; any_bad; i++) {
        real_result(type, overflow, sums[i], &bad);
        if (bad)
            return i;
    }
    return count;
}

static size_t round_reals(const struct sum_spec *spec, struct strip *strip, size_t count)
{
    if (spec->out_type == GPUSUM_F16) {
        for (size_t i = 0; i < count; i++)
            strip->floats[i] = f32_for_narrowing(strip->real[i]);
        f16s_from_f32s(strip->results, strip->floats, count);
        return count;
    }
    switch (spec->out_type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        return round_reals_to(GPUSUM_##NAME, spec->overflow, strip->real, strip->results, count);
        GPUSUM_TYPES(X)
#undef X
    default:
        unreachable();
    }
}

/* Dividing by a power of two gives the same bits as multiplying by its inverse, which is
 * quicker. Subnormal divisors, whose inverses may overflow, have bits in their fractions. */
static void divide(double *sums, size_t count, double divisor)
{
    const uint64_t fraction = REAL_EXACT / 2 - 1;
    if (f64_bits(divisor) & fraction) {
        for (size_t i = 0; i < count; i++)
            sums[i] /= divisor;
    } else {
        for (size_t i = 0; i < count; i++)
            sums[i] *= 1 / divisor;
    }
}

/* The rest fill strip->results, and return as round_reals_to does. */

static size_t finish_reals(const struct span *span, struct strip *strip)
{
    if (span->spec->mean)
        divide(strip->real, span->count, sum_divisor(span->spec));
    return round_reals(span->spec, strip, span->count);
}

static size_t sum_small(const struct span *span, struct strip *strip)
{
    const size_t count = span->count;
    clear(strip->small, sizeof strip->small);
    each_operand(span, strip, add_small);
    for (size_t i = 0; i < count; i++)
        strip->real[i] = strip->small[i];
    return finish_reals(span, strip);
}

static size_t sum_real(const struct span *span, struct strip *strip)
{
    const size_t count = span->count;
    for (size_t i = 0; i < count; i++)
        strip->real[i] = REAL_START;
    each_operand(span, strip, add_real);
    return finish_reals(span, strip);
}

INLINE size_t fit_wide(gpusum_type type, gpusum_overflow overflow, struct strip *strip,
                       size_t count)
{
    bool bad;
    uint64_t any_bad = 0;
    for (size_t i = 0; i < count; i++) {
        element_store(type, strip->results, i,
                      wide_result(type, overflow, strip->low[i], strip->high[i], &bad));
        any_bad |= bad;
    }
    for (size_t i = 0; any_bad; i++) {
        wide_result(type, overflow, strip->low[i], strip->high[i], &bad);
        if (bad)
            return i;
    }
    return count;
}

static size_t sum_wide(const struct span *span, struct strip *strip)
{
    const struct sum_spec *spec = span->spec;
    clear(strip->low, sizeof strip->low);
    clear(strip->high, sizeof strip->high);
    clear(strip->small, sizeof strip->small);
    each_operand(span, strip, add_wide);
    for (size_t i = 0; spec->types && i < STRIP; i++)
        wide_add(GPUSUM_I32, &strip->low[i], &strip->high[i], (uint32_t)strip->small[i]);
    /* Only the usual results are worth a loop of their own. */
    if (spec->out_type == GPUSUM_I64)
        return fit_wide(GPUSUM_I64, spec->overflow, strip, span->count);
    if (spec->out_type == GPUSUM_U64)
        return fit_wide(GPUSUM_U64, spec->overflow, strip, span->count);
    return fit_wide(spec->out_type, spec->overflow, strip, span->count);
}

static void copy_streaming(char *to, const char *from, size_t bytes)
{
    size_t head = MIN(line_gap(to), bytes), end = bytes - (bytes - head) % CACHE_LINE;
    memcpy(to, from, head);
    for (size_t at = head; at < end; at += sizeof(word))
        word_stream(to + at, word_load(from + at));
    memcpy(to + end, from + end, bytes - end);
}

uint64_t CPU_KERNEL(cpu_many, CPU_ISA)(const struct sum_spec *spec, const void *const *operands,
                                       void *out, size_t count, enum cpu_store store)
{
    const size_t out_size = type_size(spec->out_type);
    const bool all_small =
        is_small(spec->type) && !spec->weights && !type_set_has_float(sum_operand_types(spec));
    size_t (*sum)(const struct span *, struct strip *) = sum_is_wide(spec) ? sum_wide
                                                         : all_small       ? sum_small
                                                                           : sum_real;
    struct strip strip;
    uint64_t first_bad = SUM_IN_RANGE;
    for (size_t at = 0; at < count && first_bad == SUM_IN_RANGE; at += STRIP) {
        size_t some = MIN(count - at, STRIP);
        struct span span = {spec, operands, at, some};
        size_t good = sum(&span, &strip);
        if (good < some)
            first_bad = at + good;
        else if (store == CPU_STORE_STREAMING)
            copy_streaming((char *)out + at * out_size, strip.results, some * out_size);
        else
            memcpy((char *)out + at * out_size, strip.results, some * out_size);
    }
    stream_fence();
    return first_bad;
}
