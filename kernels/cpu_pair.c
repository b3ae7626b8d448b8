/* Pairs on the CPU, a SIMD word at a time. Each input is read once, so a sum in place, or one whose
 * arrays change under it, still finds a bad element. */
#include "common/util.h"
#include "kernels/cpu_isa.h"
#include "kernels/simd.h"

/* Rounding twice does no harm to the 16-bit floats: f32 has over twice their precision. */
INLINE word add_f16(const char *a, const char *b)
{
    word sum;
    for (size_t at = 0; at < sizeof sum; at += sizeof sum / 2)
        f16s_store((char *)&sum + at, f16s_load(a + at) + f16s_load(b + at));
    return sum;
}

INLINE word add_bf16(u32s a, u32s b)
{
    u32s sum = {0};
    for (int i = 0; i < WORD_FLOATS; i++)
        sum[i] = bf16_from_f32(bf16_to_f32(a[i]) + bf16_to_f32(b[i])) |
                 bf16_from_f32(bf16_to_f32(a[i] >> 16) + bf16_to_f32(b[i] >> 16)) << 16;
    return (word)sum;
}

INLINE word add_word(gpusum_type type, gpusum_overflow overflow, const char *a, const char *b,
                     word *bad)
{
    switch (type) {
    case GPUSUM_F16:
        return add_f16(a, b);
    case GPUSUM_BF16:
        return add_bf16((u32s)word_load(a), (u32s)word_load(b));
    case GPUSUM_F32:
        return (word)((f32s)word_load(a) + (f32s)word_load(b));
    case GPUSUM_F64:
        return (word)((f64s)word_load(a) + (f64s)word_load(b));
    default:
        return add_integers(type, overflow, word_load(a), word_load(b), bad);
    }
}

/* Some bytes of each array. */
struct span {
    const char *a, *b;
    char *out;
    size_t bytes;
    bool stream;
};

static size_t first_set_byte(word value)
{
    size_t lane = 0;
    while (!value[lane])
        lane++;
    return lane * sizeof(uint64_t) + (size_t)__builtin_ctzll(value[lane]) / 8;
}

/* Adds a span of whole words. Returns its length, or an offset within its first bad element. */
INLINE size_t add_words_as(gpusum_type type, gpusum_overflow overflow, struct span span)
{
    for (size_t at = 0; at < span.bytes; at += sizeof(word)) {
        word bad = {0};
        word sum = add_word(type, overflow, span.a + at, span.b + at, &bad);
        if (overflow == GPUSUM_OVERFLOW_ERROR && word_any(bad))
            return at + first_set_byte(bad);
        if (span.stream)
            word_stream(span.out + at, sum);
        else
            memcpy(span.out + at, &sum, sizeof sum);
    }
    return span.bytes;
}

INLINE size_t add_words_of(gpusum_type type, gpusum_overflow overflow, struct span span)
{
    if (element_is(type, TYPE_FLOAT) || overflow == GPUSUM_OVERFLOW_WRAP)
        return add_words_as(type, GPUSUM_OVERFLOW_WRAP, span);
    if (overflow == GPUSUM_OVERFLOW_SATURATE)
        return add_words_as(type, GPUSUM_OVERFLOW_SATURATE, span);
    return add_words_as(type, GPUSUM_OVERFLOW_ERROR, span);
}

static size_t add_words(const struct sum_spec *spec, struct span span)
{
    switch (spec->type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        return add_words_of(GPUSUM_##NAME, spec->overflow, span);
        GPUSUM_TYPES(X)
#undef X
    default:
        __builtin_unreachable();
    }
}

/* The same for less than a cache line, padded with zeros. */
static size_t add_edge(const struct sum_spec *spec, struct span span)
{
    char a[CACHE_LINE] = {0}, b[CACHE_LINE] = {0};
    memcpy(a, span.a, span.bytes);
    memcpy(b, span.b, span.bytes);
    size_t good = add_words(spec, (struct span){a, b, a, CACHE_LINE, false});
    memcpy(span.out, a, span.bytes);
    return MIN(good, span.bytes);
}

uint64_t CPU_KERNEL(cpu_pair, CPU_ISA)(const struct sum_spec *spec, const void *const *operands,
                                       void *out, size_t count, enum cpu_store store)
{
    const char *a = operands[0], *b = operands[1];
    size_t size = type_size(spec->type), bytes = count * size;

    /* Whole lines of the result, with an edge on either side. In place they are cached already. */
    bool aligns = line_gap(out) % size == 0;
    bool stream = store == CPU_STORE_STREAMING && aligns && out != a && out != b;
    size_t head = aligns ? MIN(line_gap(out), bytes) : 0;
    size_t ends[] = {head, bytes - (bytes - head) % CACHE_LINE, bytes};

    size_t at = 0;
    for (size_t i = 0; i < COUNT_OF(ends) && (i == 0 || at == ends[i - 1]); i++) {
        struct span span = {a + at, b + at, (char *)out + at, ends[i] - at, stream};
        if (span.bytes)
            at += span.bytes < CACHE_LINE ? add_edge(spec, span) : add_words(spec, span);
    }
    if (stream)
        stream_fence();
    return at == bytes ? SUM_IN_RANGE : at / size;
}
