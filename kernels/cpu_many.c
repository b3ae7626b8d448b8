/* Every sum but a pair on the CPU. A block of running sums stays in the first-level cache while
 * each operand is added to it in turn; the compiler vectorises the loops over it. */
#include <stdalign.h>

#include "common/util.h"
#include "kernels/cpu_isa.h"
#include "kernels/simd.h"

enum { BLOCK = 1024 };

struct block {
    alignas(CACHE_LINE) union {
        double real[BLOCK];
        struct {
            uint64_t low[BLOCK];
            int64_t high[BLOCK];
        };
    };
    char results[BLOCK * sizeof(uint64_t)];
};

typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_u64 __attribute__((aligned(1), may_alias));

INLINE uint64_t element_load(gpusum_type type, const void *array, size_t index)
{
    switch (element_size(type)) {
    case 1:
        return ((const uint8_t *)array)[index];
    case 2:
        return ((const loose_u16 *)array)[index];
    case 4:
        return ((const loose_u32 *)array)[index];
    default:
        return ((const loose_u64 *)array)[index];
    }
}

INLINE void element_store(gpusum_type type, void *array, size_t index, uint64_t bits)
{
    switch (element_size(type)) {
    case 1:
        ((uint8_t *)array)[index] = (uint8_t)bits;
        break;
    case 2:
        ((loose_u16 *)array)[index] = (uint16_t)bits;
        break;
    case 4:
        ((loose_u32 *)array)[index] = (uint32_t)bits;
        break;
    default:
        ((loose_u64 *)array)[index] = bits;
    }
}

INLINE void add_reals_of(gpusum_type type, double *restrict sums, double weight,
                         const char *restrict terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = real_add(type, sums[i], weight, element_load(type, terms, i));
}

static void add_reals(gpusum_type type, double *sums, double weight, const char *terms,
                      size_t count)
{
    switch (type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        add_reals_of(GPUSUM_##NAME, sums, weight, terms, count);                                   \
        break;
        GPUSUM_TYPES(X)
#undef X
    default:
        __builtin_unreachable();
    }
}

INLINE bool round_reals_to(gpusum_type type, gpusum_overflow overflow, struct block *block,
                           size_t from, size_t count)
{
    uint64_t any = 0;
    for (size_t i = from; i < count; i++) {
        bool bad;
        element_store(type, block->results, i, real_result(type, overflow, block->real[i], &bad));
        any |= bad;
    }
    return any;
}

static bool round_reals(const struct sum_spec *spec, struct block *block, size_t from, size_t count)
{
    switch (spec->out_type) {
#define X(NAME, ...)                                                                               \
    case GPUSUM_##NAME:                                                                            \
        return round_reals_to(GPUSUM_##NAME, spec->overflow, block, from, count);
        GPUSUM_TYPES(X)
#undef X
    default:
        __builtin_unreachable();
    }
}

static size_t sum_real(const struct sum_spec *spec, const void *const *operands, size_t offset,
                       size_t count, struct block *block)
{
    for (size_t i = 0; i < count; i++)
        block->real[i] = REAL_START;
    for (unsigned k = 0; k < spec->operands; k++)
        add_reals(spec->type, block->real, spec->weights ? spec->weights[k] : 1,
                  (const char *)operands[k] + offset, count);
    if (spec->mean) {
        double divisor = sum_divisor(spec);
        for (size_t i = 0; i < count; i++)
            block->real[i] /= divisor;
    }
    if (!round_reals(spec, block, 0, count))
        return count;
    size_t good = 0;
    while (!round_reals(spec, block, good, good + 1))
        good++;
    return good;
}

static size_t sum_wide(const struct sum_spec *spec, const void *const *operands, size_t offset,
                       size_t count, struct block *block)
{
    gpusum_type type = spec->type;
    memset(block->low, 0, count * sizeof *block->low);
    memset(block->high, 0, count * sizeof *block->high);
    for (unsigned k = 0; k < spec->operands; k++) {
        const char *terms = (const char *)operands[k] + offset;
        for (size_t i = 0; i < count; i++)
            wide_add(type, &block->low[i], &block->high[i], element_load(GPUSUM_U64, terms, i));
    }
    for (size_t i = 0; i < count; i++) {
        bool bad;
        element_store(GPUSUM_U64, block->results, i,
                      wide_result(type, spec->overflow, block->low[i], block->high[i], &bad));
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
    struct block block;
    uint64_t first_bad = SUM_IN_RANGE;
    for (size_t at = 0; at < count && first_bad == SUM_IN_RANGE; at += BLOCK) {
        size_t some = MIN(count - at, BLOCK);
        size_t good =
            (sum_is_wide(spec) ? sum_wide : sum_real)(spec, operands, at * size, some, &block);
        if (good < some)
            first_bad = at + good;
        else if (store == CPU_STORE_STREAMING)
            copy_streaming((char *)out + at * out_size, block.results, some * out_size);
        else
            memcpy((char *)out + at * out_size, block.results, some * out_size);
    }
    stream_fence();
    return first_bad;
}
