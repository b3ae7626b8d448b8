/* The few operations that differ between instruction sets. The compiler's flags choose one. */
#ifndef KERNELS_SIMD_H
#define KERNELS_SIMD_H

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined __AVX512F__
#define WORD_BYTES 64
#elif defined __AVX2__
#define WORD_BYTES 32
#else
#define WORD_BYTES 16
#endif

#include "common/util.h"
#include "kernels/rules.h"

/* Other views of a word. */
typedef uint32_t u32s __attribute__((vector_size(WORD_BYTES)));
typedef float f32s __attribute__((vector_size(WORD_BYTES)));
typedef double f64s __attribute__((vector_size(WORD_BYTES)));

/* Elements at any address. */
typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_u64 __attribute__((aligned(1), may_alias));

/* The bytes from `pointer` to the start of a cache line. */
INLINE size_t line_gap(const void *pointer)
{
    return -(uintptr_t)pointer % CACHE_LINE;
}

INLINE word word_load(const void *from)
{
    word value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Stores past the caches, at an aligned address. Other threads may see it only after a fence. */
INLINE void word_stream(void *to, word value)
{
#if defined __AVX512F__
    _mm512_stream_si512(to, (__m512i)value);
#elif defined __AVX2__
    _mm256_stream_si256(to, (__m256i)value);
#elif defined __SSE2__
    _mm_stream_si128(to, (__m128i)value);
#else
    memcpy(to, &value, sizeof value);
#endif
}

INLINE void stream_fence(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

INLINE bool word_any(word value)
{
#if defined __AVX512F__
    return _mm512_test_epi64_mask((__m512i)value, (__m512i)value);
#elif defined __AVX2__
    return !_mm256_testz_si256((__m256i)value, (__m256i)value);
#else
    return value[0] | value[1];
#endif
}

/* Compilers do not use x86's f16 conversions in a vectorised loop, hence the three below. */

/* Adds a word of f16 from each address. */
INLINE word f16s_add(const void *a, const void *b)
{
#if defined __AVX512F__
    __m256i sums[2];
    for (int i = 0; i < 2; i++)
        sums[i] = _mm512_cvtps_ph(_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)a + i)) +
                                      _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)b + i)),
                                  _MM_FROUND_TO_NEAREST_INT);
    return (word)_mm512_inserti64x4(_mm512_castsi256_si512(sums[0]), sums[1], 1);
#elif defined __AVX2__
    __m128i sums[2];
    for (int i = 0; i < 2; i++)
        sums[i] = _mm256_cvtps_ph(_mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)a + i)) +
                                      _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)b + i)),
                                  _MM_FROUND_TO_NEAREST_INT);
    return (word)_mm256_set_m128i(sums[1], sums[0]);
#else
    const loose_u16 *x = a, *y = b;
    uint16_t sums[WORD_BYTES / 2];
#pragma GCC unroll 1 /* unrolled first, it would not be vectorised */
    for (int i = 0; i < WORD_BYTES / 2; i++)
        sums[i] = (uint16_t)f16_from_f32(f16_to_f32(x[i]) + f16_to_f32(y[i]));
    return word_load(sums);
#endif
}

INLINE void f16s_to_f32s(float *restrict to, const void *restrict from, size_t count)
{
    const loose_u16 *halves = from;
    size_t i = 0;
#if defined __AVX512F__
    for (; i + 16 <= count; i += 16)
        _mm512_storeu_ps(to + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(halves + i))));
#elif defined __AVX2__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + i))));
#endif
    for (; i < count; i++)
        to[i] = f16_to_f32(halves[i]);
}

INLINE void f16s_from_f32s(void *restrict to, const float *restrict from, size_t count)
{
    loose_u16 *halves = to;
    size_t i = 0;
#ifdef __AVX2__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++)
        halves[i] = (uint16_t)f16_from_f32(from[i]);
}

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

#endif
