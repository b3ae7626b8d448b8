/* Floats as bits, and the two 16-bit formats. Like rules.h, this is both C and CUDA, and has no
 * branch that a compiler cannot turn into a select, so that loops over it vectorise. */
#ifndef KERNELS_FLOATS_H
#define KERNELS_FLOATS_H

#include <float.h>
#include <stdint.h>
#include <string.h>

#if FLT_EVAL_METHOD == 2 || defined __FAST_MATH__
#error "sums need every float operation rounded as IEEE 754 says: no x87 and no -ffast-math"
#endif

/* Always inlined, so that a constant type or mode leaves only its own case. */
#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#else
#define INLINE [[gnu::always_inline]] static inline
#endif

#define BIT_CAST(name, From, To)                                                                   \
    INLINE To name(From from)                                                                      \
    {                                                                                              \
        To to;                                                                                     \
        memcpy(&to, &from, sizeof to);                                                             \
        return to;                                                                                 \
    }
BIT_CAST(f32_bits, float, uint32_t)
BIT_CAST(f64_bits, double, uint64_t)
BIT_CAST(f32_from_bits, uint32_t, float)
BIT_CAST(f64_from_bits, uint64_t, double)

/* Drops the low `count` bits, to nearest with ties to even. A macro, so that it takes vectors. */
#define SHIFT_ROUNDING(bits, count)                                                                \
    (((bits) + ((1U << (count)) / 2 - 1) + ((bits) >> (count) & 1)) >> (count))

INLINE float bf16_to_f32(uint32_t bits)
{
    return f32_from_bits(bits << 16);
}

INLINE uint32_t bf16_from_f32(float value)
{
    return value != value ? 0x7fc0 : SHIFT_ROUNDING(f32_bits(value), 16);
}

#ifdef __CUDACC__
#include <cuda_fp16.h>

INLINE float f16_to_f32(uint32_t bits)
{
    return __half2float(__ushort_as_half((uint16_t)bits));
}

INLINE uint32_t f16_from_f32(float value)
{
    return __half_as_ushort(__float2half_rn(value));
}
#elif defined __aarch64__
BIT_CAST(f16_bits, _Float16, uint16_t)
BIT_CAST(f16_from_bits, uint16_t, _Float16)

INLINE float f16_to_f32(uint32_t bits)
{
    return f16_from_bits((uint16_t)bits);
}

INLINE uint32_t f16_from_f32(float value)
{
    return f16_bits((_Float16)value);
}
#else
/* The difference between the exponent biases of f32 and f16, in place. */
#define F16_REBIAS ((127U - 15U) << 23)

/* The last bit of 0.5f is worth 2^-24, as is that of a subnormal f16. So adding or subtracting 0.5f
 * converts a subnormal, and rounds it too. */
INLINE float f16_to_f32(uint32_t bits)
{
    int32_t size = (int32_t)(bits & 0x7fff);
    uint32_t subnormal = f32_bits(f32_from_bits(f32_bits(0.5F) | size) - 0.5F);
    uint32_t normal = (size << 13) + (size < 0x7c00 ? F16_REBIAS : 2 * F16_REBIAS);
    return f32_from_bits((bits & 0x8000) << 16 | (size < 0x400 ? subnormal : normal));
}

INLINE uint32_t f16_from_f32(float value)
{
    float size = __builtin_fabsf(value);
    uint32_t subnormal = f32_bits(size + 0.5F) - f32_bits(0.5F);
    uint32_t normal = SHIFT_ROUNDING(f32_bits(size) - F16_REBIAS, 13);
    uint32_t finite = size < 0x1p-14F ? subnormal : normal;
    uint32_t other = value != value ? 0x7e00 : 0x7c00;
    return (f32_bits(value) >> 16 & 0x8000) | (size < 0x1p16F ? finite : other);
}
#endif

/* The first half of rounding an f64 to f16 or bf16. A plain cast to f32 could land on a tie that
 * the f64 was not. This keeps 13 bits, two more than f16 has, and sets the last if any was lost
 * ("rounding to odd"). They fit an f32 wherever the 16-bit result is neither zero nor infinite. */
INLINE float f32_for_narrowing(double value)
{
    const uint64_t lost = (UINT64_C(1) << (DBL_MANT_DIG - 13)) - 1;
    uint64_t bits = f64_bits(value);
    return (float)f64_from_bits((bits | ((bits & lost) + lost)) & ~lost);
}

#endif
