/* What a sum is, element by element, for the CPU and the GPU alike. docs/sums.md says it in words.
 *
 * A sum takes one of three routes: a pair is added in its own type, a plain sum with 64-bit
 * integers in 128 bits, and everything else in f64. Elements come and go as their bits, in the low
 * end of a uint64_t. */
#ifndef KERNELS_RULES_H
#define KERNELS_RULES_H

#include <math.h>

#include "kernels/floats.h"
#include "protocol/names.h"
#include "protocol/sum.h"

/* type_size and type_kind, in a form that folds to a constant and runs on a GPU. */
INLINE unsigned element_size(gpusum_type type)
{
#define X(NAME, number, name, bytes, kind) type == (number) ? (bytes):
    return GPUSUM_TYPES(X) 1;
#undef X
}

INLINE bool element_is(gpusum_type type, enum type_kind wanted)
{
#define X(NAME, number, name, bytes, kind) || (type == (number) && TYPE_##kind == wanted)
    return false GPUSUM_TYPES(X);
#undef X
}

INLINE uint64_t element_mask(gpusum_type type)
{
    return UINT64_MAX >> (64 - 8 * element_size(type));
}

/* The largest value of an integer type. */
INLINE uint64_t element_max(gpusum_type type)
{
    return element_mask(type) >> element_is(type, TYPE_SIGNED);
}

/* Pairs. Those of floats need no rule: they are the hardware's own addition. */

/* Elements side by side: a SIMD register of WORD_BYTES on a CPU, and 64 bits on a GPU. */
#ifdef WORD_BYTES
typedef uint64_t word __attribute__((vector_size(WORD_BYTES)));
#else
typedef uint64_t word;
#endif

/* Adds the integers in two words. `*bad` gets the top bit of each element that is out of range. */
INLINE word add_integers(gpusum_type type, gpusum_overflow overflow, word a, word b, word *bad)
{
    const bool is_signed = element_is(type, TYPE_SIGNED);
    const unsigned top = 8 * element_size(type) - 1;
    const uint64_t tops = UINT64_MAX / element_mask(type) << top;

    /* The top bits are added apart, so that no carry reaches the next element. */
    word sum = top == 63 ? a + b : ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
    word over = tops & (is_signed ? (a ^ sum) & (b ^ sum) : (a & b) | ((a | b) & ~sum));
    *bad = over & (overflow == GPUSUM_OVERFLOW_ERROR ? UINT64_MAX : 0);
    if (overflow != GPUSUM_OVERFLOW_SATURATE)
        return sum;

    word replaced = (over << 1) - (over >> top);
    word limit = is_signed ? ~tops + ((a & tops) >> top) : replaced;
    return (sum & ~replaced) | (limit & replaced);
}

/* Plain sums of integers of which one has 64 bits. Narrower ones are exact in f64: 1,024 of them
 * fit 42 bits. */

static inline bool sum_is_wide(const struct sum_spec *spec)
{
    return type_size(spec->type) == sizeof(uint64_t) && type_kind(spec->out_type) != TYPE_FLOAT &&
           !spec->weights && !spec->mean;
}

/* Adds an element to a 128-bit two's complement sum, which starts at zero. */
INLINE void wide_add(gpusum_type type, uint64_t *low, int64_t *high, uint64_t bits)
{
    const uint64_t sign = element_mask(type) - element_max(type); /* 0 if it has none */
    const uint64_t extended = (bits ^ sign) - sign;
    *low += extended;
    *high += (int64_t)(*low < extended) - (int64_t)((bits & sign) != 0);
}

/* `type` is the result's. */
INLINE uint64_t wide_result(gpusum_type type, gpusum_overflow overflow, uint64_t low, int64_t high,
                            bool *bad)
{
    const uint64_t max = element_max(type);
    const bool fits = ((high == 0) & (low <= max)) |
                      (element_is(type, TYPE_SIGNED) & (high == -1) & (low >= ~max));
    *bad = !fits & (overflow == GPUSUM_OVERFLOW_ERROR);
    uint64_t limit = max + (high < 0);
    return ((!fits & (overflow == GPUSUM_OVERFLOW_SATURATE)) ? limit : low) & element_mask(type);
}

/* Sums in f64. Both compilers are told not to fuse a multiply with an add. */

/* Adding any term to this gives that very term, which +0 would not do for -0. */
#define REAL_START (-0.0)

/* An f64 holds every integer up to this. */
#define REAL_EXACT (UINT64_C(1) << DBL_MANT_DIG)

/* An integer that f64 may not hold becomes NaN, which makes its sum out of range. */
INLINE double real_from_element(gpusum_type type, uint64_t bits)
{
    switch (type) {
    case GPUSUM_I8:
        return (int8_t)bits;
    case GPUSUM_I16:
        return (int16_t)bits;
    case GPUSUM_U8:
    case GPUSUM_U16:
    case GPUSUM_I32:
        return (int32_t)bits;
    case GPUSUM_U32:
        return (uint32_t)bits;
    case GPUSUM_I64:
        return bits + REAL_EXACT <= 2 * REAL_EXACT ? (double)(int64_t)bits : (double)NAN;
    case GPUSUM_U64:
        return bits <= REAL_EXACT ? (double)(int64_t)bits : (double)NAN;
    case GPUSUM_F16:
        return f16_to_f32((uint32_t)bits);
    case GPUSUM_BF16:
        return bf16_to_f32((uint32_t)bits);
    case GPUSUM_F32:
        return f32_from_bits((uint32_t)bits);
    default:
        return f64_from_bits(bits);
    }
}

/* For a float result, an integer that f64 does not hold is simply rounded. */
INLINE double real_add(gpusum_type type, bool to_float, double sum, double weight, uint64_t bits)
{
    double term = to_float && type == GPUSUM_I64   ? (double)(int64_t)bits
                  : to_float && type == GPUSUM_U64 ? (double)bits
                                                   : real_from_element(type, bits);
    return sum + weight * term;
}

/* llrint up to 2^53, and harmless beyond; x86 has no SIMD for that before AVX-512. Adding a large
 * constant leaves an integer in the low bits: first the multiples of 2^32, then the rest. */
INLINE int64_t real_round(double value)
{
    const double by_2_32 = 0x1.8p84, by_1 = 0x1.8p52;
    double high = value + by_2_32;
    double low = (value - (high - by_2_32)) + by_1;
    return (int64_t)((f64_bits(high) << 32) + f64_bits(low) - f64_bits(by_1));
}

INLINE uint64_t real_to_integer(gpusum_type type, gpusum_overflow overflow, double sum, bool *bad)
{
    const int64_t max = (int64_t)(element_max(type) & INT64_MAX);
    const int64_t min = element_is(type, TYPE_SIGNED) ? -max - 1 : 0;
    int64_t value = real_round(sum);
    int64_t nearest = value < min ? min : value > max ? max : value;
    bool beyond = !(fabs(sum) <= (double)REAL_EXACT); /* NaN too */
    *bad = beyond | ((nearest != value) & (overflow == GPUSUM_OVERFLOW_ERROR));
    return (uint64_t)(overflow == GPUSUM_OVERFLOW_SATURATE ? nearest : value) & element_mask(type);
}

/* The one rounding. For a mean, `sum` has been divided already. */
INLINE uint64_t real_result(gpusum_type type, gpusum_overflow overflow, double sum, bool *bad)
{
    *bad = false;
    switch (type) {
    case GPUSUM_F16:
        return f16_from_f32(f32_for_narrowing(sum));
    case GPUSUM_BF16:
        return bf16_from_f32(f32_for_narrowing(sum));
    case GPUSUM_F32:
        return f32_bits((float)sum);
    case GPUSUM_F64:
        return f64_bits(sum);
    default:
        return real_to_integer(type, overflow, sum, bad);
    }
}

#endif
