#include "common/copy.h"

#include <string.h>

#include "common/util.h"

#ifdef __SSE2__
#include <emmintrin.h>

enum { PREFETCH_AHEAD = 16 * CACHE_LINE };

/* libc streams only copies that are far larger than a chunk. */
void copy_streaming(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;
    size_t at = MIN(-(uintptr_t)out % CACHE_LINE, size);
    memcpy(out, in, at);
    for (; size - at >= CACHE_LINE; at += CACHE_LINE) {
        _mm_prefetch(in + MIN(at + PREFETCH_AHEAD, size), _MM_HINT_T1);
        for (size_t i = at; i < at + CACHE_LINE; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(out + i), _mm_loadu_si128((const __m128i *)(in + i)));
    }
    _mm_sfence();
    memcpy(out + at, in + at, size - at);
}
#else
void copy_streaming(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}
#endif
