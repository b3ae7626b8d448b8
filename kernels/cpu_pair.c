/* Pairs on the CPU, a SIMD word at a time. Each input is read once, so a sum in place, or one whose
 * arrays change under it, still finds a bad element. */
#include "common/util.h"
#include "kernels/cpu_isa.h"
#include "kernels/simd.h"

/* A NaN needs no care here: its low 16 bits are zero, so rounding leaves it alone. */
INLINE word bf16s_add(u32s a, u32s b)
{
    u32s even = (u32s)((f32s)(a << 16) + (f32s)(b << 16));
    u32s odd = (u32s)((f32s)(a & 0xffff0000) + (f32s)(b & 0xffff0000));
    return (word)(SHIFT_ROUNDING(even, 16) | SHIFT_ROUNDING(odd, 16) << 16);
}

/* The 16-bit floats are added in f32. With over twice their precision, it rounds harmlessly. */
INLINE word add_word(gpusum_type type, gpusum_overflow overflow, const char *a, const char *b,
                     word *bad)
{
    switch (type) {
    case GPUSUM_F16:
        return f16s_add(a, b);
    case GPUSUM_BF16:
        return bf16s_add((u32s)word_load(a), (u32s)word_load(b));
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
    size_t index = 0;
    while (!value[index])
        index++;
    return index * sizeof(uint64_t) + (size_t)__builtin_ctzll(value[index]) / 8;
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
        unreachable();
    }
}

/* The same for the bytes `from` to `to` of a span: whole cache lines, or less than one. */
static size_t add_part(const struct sum_spec *spec, struct span all, size_t from, size_t to)
{
    struct span part = {all.a + from, all.b + from, all.out + from, to - from, all.stream};
    if (part.bytes == 0)
        return to;
    if (part.bytes >= CACHE_LINE)
        return from + add_words(spec, part);

    char a[CACHE_LINE] = {0}, b[CACHE_LINE] = {0};
    memcpy(a, part.a, part.bytes);
    memcpy(b, part.b, part.bytes);
    size_t good = add_words(spec, (struct span){a, b, a, CACHE_LINE, false});
    memcpy(part.out, a, part.bytes);
    return MIN(from + good, to);
}

uint64_t CPU_KERNEL(cpu_pair, CPU_ISA)(const struct sum_spec *spec, const void *const *operands,
                                       void *out, size_t count, enum cpu_store store)
{
    size_t size = type_size(spec->type);
    struct span all = {operands[0], operands[1], out, count * size, false};

    /* Streaming needs lines that start with an element, and gains nothing in place. */
    bool aligns = line_gap(out) % size == 0;
    all.stream = store == CPU_STORE_STREAMING && aligns && out != all.a && out != all.b;
    size_t head = aligns ? MIN(line_gap(out), all.bytes) : 0;
    size_t tail = all.bytes - (all.bytes - head) % CACHE_LINE;

    size_t good = add_part(spec, all, 0, head);
    if (good == head)
        good = add_part(spec, all, head, tail);
    if (good == tail)
        good = add_part(spec, all, tail, all.bytes);
    if (all.stream)
        stream_fence();
    return good == all.bytes ? SUM_IN_RANGE : good / size;
}
