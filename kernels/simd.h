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

#include "kernels/rules.h"

enum { CACHE_LINE = 64, WORD_FLOATS = WORD_BYTES / sizeof(float) };

/* Other views of a word. */
typedef uint32_t u32s __attribute__((vector_size(WORD_BYTES)));
typedef float f32s __attribute__((vector_size(WORD_BYTES)));
typedef double f64s __attribute__((vector_size(WORD_BYTES)));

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

/* Loads WORD_FLOATS elements of f16. */
INLINE f32s f16s_load(const void *from)
{
#if defined __AVX512F__
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined __AVX2__
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#else
    uint16_t halves[WORD_FLOATS];
    memcpy(halves, from, sizeof halves);
    f32s values = {0};
    for (int i = 0; i < WORD_FLOATS; i++)
        values[i] = f16_to_f32(halves[i]);
    return values;
#endif
}

/* Rounds to WORD_FLOATS elements of f16, and stores them. */
INLINE void f16s_store(void *to, f32s values)
{
#if defined __AVX512F__
    _mm256_storeu_si256(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined __AVX2__
    _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
    uint16_t halves[WORD_FLOATS];
    for (int i = 0; i < WORD_FLOATS; i++)
        halves[i] = (uint16_t)f16_from_f32(values[i]);
    memcpy(to, halves, sizeof halves);
#endif
}

#endif
