/* Sums on the GPU. Each thread takes one packet of 16 bytes from every operand, or a fixed number
 * of elements where the types may differ. The grid covers the arrays once: a capped grid with a
 * loop is slower. */
#include "kernels/cuda.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <sys/param.h>

extern "C" {
#include "protocol/names.h"
}
#include "kernels/rules.h"

namespace
{

constexpr unsigned PACKET_BYTES = 16, MAX_BLOCK = 1024;

struct alignas(PACKET_BYTES) packet {
    word low, high;
};

/* What a kernel is told. */
struct parameters : cuda_arrays {
    const char *a, *b; /* of a pair */
    gpusum_overflow overflow;
    unsigned operand_count;
    double divisor;
    bool to_float;
    uint64_t whole; /* this many shares are full, and aligned in every array */
};

/* The part of the arrays that this thread adds: as many elements as a packet has of `size`. */
template <unsigned size> struct share {
    static constexpr unsigned capacity = PACKET_BYTES / size;
    const uint64_t index = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const uint64_t first = index * capacity;

    __device__ unsigned count(const parameters &launch) const
    {
        return first < launch.count ? (unsigned)MIN(launch.count - first, capacity) : 0;
    }

    __device__ const char *in(const char *array) const
    {
        return array + index * PACKET_BYTES;
    }
};

/* Shifts `bytes` bytes, at most 8, in at the top. */
INLINE packet push(packet before, uint64_t bits, unsigned bytes)
{
    if (bytes == sizeof(word))
        return {before.high, bits};
    unsigned shift = 8 * bytes;
    return {before.low >> shift | before.high << (64 - shift),
            before.high >> shift | bits << (64 - shift)};
}

INLINE uint64_t element(gpusum_type type, packet elements, unsigned index)
{
    unsigned at = index * element_size(type);
    return (at < sizeof(word) ? elements.low : elements.high) >> at % sizeof(word) * 8 &
           element_mask(type);
}

/* The last packet of an array, and any of one that is not aligned, go byte by byte. */
INLINE packet load_bytes(const char *from, unsigned bytes)
{
    packet value = {};
#pragma unroll 1
    for (unsigned i = 0; i < PACKET_BYTES; i++)
        value = push(value, i < bytes ? (uint8_t)from[i] : 0, 1);
    return value;
}

INLINE void store_bytes(char *to, packet value, unsigned bytes)
{
#pragma unroll 1
    for (unsigned i = 0; i < bytes; i++)
        to[i] = (char)element(GPUSUM_U8, value, i);
}

/* These two move 2, 4 or 8 bytes, which are aligned to their size. */

INLINE word load_short(const char *from, unsigned bytes)
{
    return bytes == 2   ? *(const uint16_t *)from
           : bytes == 4 ? *(const uint32_t *)from
                        : *(const word *)from;
}

INLINE void store_short(char *to, word value, unsigned bytes)
{
    if (bytes == 2)
        *(uint16_t *)to = (uint16_t)value;
    else if (bytes == 4)
        *(uint32_t *)to = (uint32_t)value;
    else
        *(word *)to = value;
}

INLINE void report(const parameters &launch, uint64_t index)
{
    atomicMin(launch.first_bad, index);
    *launch.any_bad = 1;
}

/* Pairs. */

#if __CUDA_ARCH__ >= 800
using bf16s = __nv_bfloat162;
#else
/* Older GPUs cannot add bf16. */
struct bf16s {
    uint16_t bits;

    __device__ bf16s operator+(bf16s other) const
    {
        return {(uint16_t)bf16_from_f32(bf16_to_f32(bits) + bf16_to_f32(other.bits))};
    }
};
#endif

template <typename Lane> INLINE word add_floats(word a, word b)
{
    Lane x[sizeof(word) / sizeof(Lane)], y[sizeof(word) / sizeof(Lane)];
    memcpy(x, &a, sizeof a);
    memcpy(y, &b, sizeof b);
    for (unsigned i = 0; i < sizeof(word) / sizeof(Lane); i++)
        x[i] = x[i] + y[i];
    memcpy(&a, x, sizeof a);
    return a;
}

INLINE word add_word(gpusum_type type, gpusum_overflow overflow, word a, word b, word *bad)
{
    switch (type) {
    case GPUSUM_F16:
        return add_floats<__half2>(a, b);
    case GPUSUM_BF16:
        return add_floats<bf16s>(a, b);
    case GPUSUM_F32:
        return add_floats<float>(a, b);
    case GPUSUM_F64:
        return add_floats<double>(a, b);
    default:
        return add_integers(type, overflow, a, b, bad);
    }
}

INLINE packet add_packets(gpusum_type type, gpusum_overflow overflow, const parameters &launch,
                          uint64_t first, packet a, packet b)
{
    packet bad = {};
    packet sum = {add_word(type, overflow, a.low, b.low, &bad.low),
                  add_word(type, overflow, a.high, b.high, &bad.high)};
    if (bad.low | bad.high) {
        unsigned bit = (bad.low ? __ffsll(bad.low) : 64 + __ffsll(bad.high)) - 1;
        report(launch, first + bit / (8 * element_size(type)));
    }
    return sum;
}

template <gpusum_type type, unsigned size, gpusum_overflow overflow>
__global__ __launch_bounds__(MAX_BLOCK) void sum_pair(const parameters launch)
{
    const share<size> mine{};
    const char *a = mine.in(launch.a), *b = mine.in(launch.b);
    packet *out = (packet *)launch.out.data + mine.index;
    if (mine.index < launch.whole) {
        *out =
            add_packets(type, overflow, launch, mine.first, *(const packet *)a, *(const packet *)b);
    } else if (unsigned bytes = mine.count(launch) * size) {
        packet sum = add_packets(type, overflow, launch, mine.first, load_bytes(a, bytes),
                                 load_bytes(b, bytes));
        store_bytes((char *)out, sum, bytes);
    }
}

/* Every other sum. The result type and the overflow mode are arguments and not templates: they
 * matter once an element, and hundreds of kernels would take long to build and to load. */

template <unsigned size, typename Add>
INLINE void each_operand(const parameters &launch, const share<size> &mine, Add add)
{
    if (mine.index < launch.whole) {
#pragma unroll 2
        for (unsigned k = 0; k < launch.operand_count; k++)
            add(k, *(const packet *)mine.in(launch.table[k].array.data));
    } else {
#pragma unroll 1
        for (unsigned k = 0; k < launch.operand_count; k++)
            add(k, load_bytes(mine.in(launch.table[k].array.data), mine.count(launch) * size));
    }
}

/* Stores `result(i, &bad)` for each of this thread's elements. Wider results fill several packets,
 * and narrower ones a part of one. */
template <unsigned size, typename Result>
INLINE void each_result(const parameters &launch, const share<size> &mine, Result result)
{
    const unsigned out_size = element_size(launch.out.type), count = mine.count(launch);
    char *out = (char *)launch.out.data + mine.first * out_size;
    packet results = {};
#pragma unroll 1
    for (unsigned i = 0; i < count; i++) {
        bool bad;
        uint64_t bits = result(i, &bad);
        if (bad)
            report(launch, mine.first + i);
        results = push(results, bits, out_size);
        unsigned end = (i + 1) * out_size;
        if (mine.index >= launch.whole)
            store_bytes(out + i * out_size, {bits, 0}, out_size);
        else if (end % PACKET_BYTES == 0)
            *(packet *)(out + end - PACKET_BYTES) = results;
        else if (i + 1 == count)
            store_short(out, results.high >> (64 - 8 * end), end);
    }
}

template <unsigned size>
INLINE void store_reals(const parameters &launch, const share<size> &mine,
                        double (&sums)[share<size>::capacity])
{
    each_result(launch, mine, [&](unsigned, bool *bad) {
        /* Indexing the sums by a variable would move them from registers to memory. */
        double sum = launch.divisor == 1 ? sums[0] : sums[0] / launch.divisor;
#pragma unroll
        for (unsigned i = 1; i < mine.capacity; i++)
            sums[i - 1] = sums[i];
        return real_result(launch.out.type, launch.overflow, sum, bad);
    });
}

template <gpusum_type type, unsigned size>
__global__ __launch_bounds__(MAX_BLOCK) void sum_real(const parameters launch)
{
    const share<size> mine{};
    if (mine.first >= launch.count)
        return;
    double sums[mine.capacity];
    for (double &sum : sums)
        sum = REAL_START;
    each_operand(launch, mine, [&](unsigned k, packet terms) {
        double weight = launch.table[k].weight;
#pragma unroll
        for (unsigned i = 0; i < mine.capacity; i++)
            sums[i] = real_add(type, launch.to_float, sums[i], weight, element(type, terms, i));
    });
    store_reals(launch, mine, sums);
}

/* Operands whose types may differ. All threads take the same branch for an operand's type. */

using mixed_share = share<2>;
using wide_share = share<sizeof(word)>;

/* Calls `add(type, i, bits)` for each of this thread's elements in one operand. They may fill
 * several packets, or a part of one. */
template <gpusum_type type, unsigned type_size, unsigned size, typename Add>
INLINE void each_term_of(const parameters &launch, const share<size> &mine, const char *array,
                         Add add)
{
    constexpr unsigned step = MIN(share<size>::capacity, PACKET_BYTES / type_size);
    const unsigned count = mine.count(launch);
#pragma unroll
    for (unsigned at = 0; at < mine.capacity; at += step) {
        const char *from = array + (mine.first + at) * type_size;
        packet terms = {};
        if (mine.index >= launch.whole)
            terms = load_bytes(from, at < count ? (count - at) * type_size : 0);
        else if (step * type_size == PACKET_BYTES)
            terms = *(const packet *)from;
        else
            terms.low = load_short(from, step * type_size);
#pragma unroll
        for (unsigned i = 0; i < step; i++)
            add(type, at + i, element(type, terms, i));
    }
}

template <unsigned size, typename Add>
INLINE void each_term(const parameters &launch, const share<size> &mine, const array &operand,
                      Add add)
{
    switch (operand.type) {
#define X(NAME, number, name, bytes, kind)                                                         \
    case GPUSUM_##NAME:                                                                            \
        return each_term_of<GPUSUM_##NAME, bytes>(launch, mine, operand.data, add);
        GPUSUM_TYPES(X)
#undef X
    default:
        return;
    }
}

__global__ __launch_bounds__(MAX_BLOCK) void sum_mixed(const parameters launch)
{
    const mixed_share mine{};
    if (mine.first >= launch.count)
        return;
    double sums[mine.capacity];
    for (double &sum : sums)
        sum = REAL_START;
    for (unsigned k = 0; k < launch.operand_count; k++) {
        const double weight = launch.table[k].weight;
        each_term(launch, mine, launch.table[k].array,
                  [&](gpusum_type type, unsigned i, uint64_t bits) {
                      sums[i] = real_add(type, launch.to_float, sums[i], weight, bits);
                  });
    }
    store_reals(launch, mine, sums);
}

__global__ __launch_bounds__(MAX_BLOCK) void sum_wide(const parameters launch)
{
    const wide_share mine{};
    if (mine.first >= launch.count)
        return;
    uint64_t low[2] = {};
    int64_t high[2] = {};
    for (unsigned k = 0; k < launch.operand_count; k++)
        each_term(launch, mine, launch.table[k].array,
                  [&](gpusum_type type, unsigned i, uint64_t bits) {
                      wide_add(type, &low[i], &high[i], bits);
                  });
    each_result(launch, mine, [&](unsigned i, bool *bad) {
        return wide_result(launch.out.type, launch.overflow, i ? low[1] : low[0],
                           i ? high[1] : high[0], bad);
    });
}

/* Choosing a kernel. */

using kernel = void (*)(parameters);

struct kernels {
    kernel pair[GPUSUM_OVERFLOW_SATURATE + 1]; /* by overflow mode */
    kernel real;
};

template <gpusum_type type, unsigned size, enum type_kind kind> constexpr kernels kernels_of()
{
    kernel wrap = sum_pair<type, size, GPUSUM_OVERFLOW_WRAP>;
    kernels all = {{wrap, wrap, wrap}, sum_real<type, size>};
    if constexpr (kind != TYPE_FLOAT) {
        all.pair[GPUSUM_OVERFLOW_ERROR] = sum_pair<type, size, GPUSUM_OVERFLOW_ERROR>;
        all.pair[GPUSUM_OVERFLOW_SATURATE] = sum_pair<type, size, GPUSUM_OVERFLOW_SATURATE>;
    }
    return all;
}

/* From type 1. */
constexpr kernels by_type[] = {
#define X(NAME, number, name, bytes, kind) kernels_of<GPUSUM_##NAME, bytes, TYPE_##kind>(),
    GPUSUM_TYPES(X)
#undef X
};

struct choice {
    kernel function;
    unsigned capacity; /* of each thread's share */
};

choice kernel_for(const sum_spec *spec)
{
    if (sum_is_wide(spec) && !sum_is_pair(spec))
        return {sum_wide, wide_share::capacity};
    if (spec->types)
        return {sum_mixed, mixed_share::capacity};
    const kernels &all = by_type[spec->type - 1];
    return {sum_is_pair(spec) ? all.pair[spec->overflow] : all.real,
            (unsigned)(PACKET_BYTES / type_size(spec->type))};
}

} // namespace

cudaError_t cuda_sum_load(void)
{
    cudaError_t error = cudaSuccess;
    auto load = [&](kernel function) {
        cudaFuncAttributes attributes;
        if (!error)
            error = cudaFuncGetAttributes(&attributes, function);
    };
    for (const kernels &all : by_type) {
        for (kernel pair : all.pair)
            load(pair);
        load(all.real);
    }
    load(sum_mixed);
    load(sum_wide);
    return error;
}

cudaError_t cuda_sum_launch(const sum_spec *spec, const cuda_arrays *arrays, unsigned block_size,
                            cudaStream_t stream)
{
    const choice chosen = kernel_for(spec);
    uint64_t blocks = howmany(arrays->count, uint64_t{block_size} * chosen.capacity);
    if (blocks > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    uintptr_t addresses = (uintptr_t)arrays->out.data;
    for (unsigned i = 0; i < spec->operands; i++)
        addresses |= (uintptr_t)arrays->operands[i].array.data;
    parameters launch = {*arrays,
                         arrays->operands[0].array.data,
                         arrays->operands[spec->operands - 1].array.data,
                         spec->overflow,
                         spec->operands,
                         spec->mean ? sum_divisor(spec) : 1,
                         type_kind(spec->out_type) == TYPE_FLOAT,
                         addresses % PACKET_BYTES ? 0 : arrays->count / chosen.capacity};
    void *arguments[] = {&launch};
    return cudaLaunchKernel((const void *)chosen.function, dim3((unsigned)blocks), dim3(block_size),
                            arguments, 0, stream);
}
