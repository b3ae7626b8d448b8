/* Every sum but a pair on the CPU. A strip of running sums stays in the first-level cache while
 * each operand is added to it in turn; the compiler vectorises the loops over it. */
#include <stdalign.h>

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
    size_t offset, count; /* in bytes, and in elements */
};

/* Returns operand k's part of the strip, and prefetches that of a later turn. The hardware
 * would not: it follows only a few arrays at once, and cannot foresee a jump between them. */
INLINE const void *take_terms(const struct span *span, unsigned k, size_t size)
{
    size_t bytes = span->count * size;
    unsigned next = k + AHEAD, operands = span->spec->operands;
    uintptr_t ahead =
        (uintptr_t)span->operands[next % operands] + span->offset + next / operands * bytes;
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)(ahead + at));
    return (const char *)span->operands[k] + span->offset;
}

INLINE void add_terms(gpusum_type type, double *restrict sums, double weight,
                      const void *restrict terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = real_add(type, sums[i], weight, element_load(type, terms, i));
}

/* Small integers with no weights are as exact in 32 bits as in f64, and much quicker. The compiler
 * drops their round trip through f64. */
INLINE void add_small_operands(gpusum_type type, const struct span *span, struct strip *strip)
{
    size_t count = span->count;
    int32_t sums[STRIP];
    clear(sums, sizeof sums);
    for (unsigned k = 0; k < span->spec->operands; k++) {
        const void *terms = take_terms(span, k, element_size(type));
        for (size_t i = 0; i < count; i++)
            sums[i] += (int32_t)real_from_element(type, element_load(type, terms, i));
    }
    for (size_t i = 0; i < count; i++)
        strip->real[i] = sums[i];
}

INLINE void add_operands(gpusum_type type, const struct span *span, struct strip *strip)
{
    const struct sum_spec *spec = span->spec;
    if (!element_is(type, TYPE_FLOAT) && element_size(type) <= 2 && !spec->weights) {
        add_small_operands(type, span, strip);
        return;
    }
    size_t count = span->count;
    for (size_t i = 0; i < count; i++)
        strip->real[i] = REAL_START;
    for (unsigned k = 0; k < spec->operands; k++) {
        double weight = spec->weights ? spec->weights[k] : 1;
        const void *terms = take_terms(span, k, element_size(type));
        if (type == GPUSUM_F16) {
            f16s_to_f32s(strip->floats, terms, count);
            add_terms(GPUSUM_F32, strip->real, weight, strip->floats, count);
        } else {
            add_terms(type, strip->real, weight, terms, count);
        }
    }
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
        __builtin_unreachable();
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

/* These two fill strip->results, and return as round_reals_to does. */

static size_t sum_real(const struct span *span, struct strip *strip)
{
    const struct sum_spec *spec = span->spec;
    size_t count = span->count;
    switch (spec->type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        add_operands(GPUSUM_##NAME, span, strip);                                                  \
        break;
        GPUSUM_TYPES(X)
#undef X
    default:
        __builtin_unreachable();
    }
    if (spec->mean)
        divide(strip->real, count, sum_divisor(spec));
    return round_reals(spec, strip, count);
}

static size_t sum_wide(const struct span *span, struct strip *strip)
{
    const struct sum_spec spec = *span->spec;
    size_t count = span->count;
    clear(strip->low, sizeof strip->low);
    clear(strip->high, sizeof strip->high);
    for (unsigned k = 0; k < spec.operands; k++) {
        const loose_u64 *terms = take_terms(span, k, sizeof *terms);
        for (size_t i = 0; i < count; i++)
            wide_add(spec.type, &strip->low[i], &strip->high[i], terms[i]);
    }
    for (size_t i = 0; i < count; i++) {
        bool bad;
        element_store(GPUSUM_U64, strip->results, i,
                      wide_result(spec.type, spec.overflow, strip->low[i], strip->high[i], &bad));
        if (bad)
            return i;
    }
    return count;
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
    size_t size = type_size(spec->type), out_size = type_size(spec->out_type);
    struct strip strip;
    uint64_t first_bad = SUM_IN_RANGE;
    for (size_t at = 0; at < count && first_bad == SUM_IN_RANGE; at += STRIP) {
        size_t some = MIN(count - at, STRIP);
        struct span span = {spec, operands, at * size, some};
        size_t good = sum_is_wide(spec) ? sum_wide(&span, &strip) : sum_real(&span, &strip);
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
