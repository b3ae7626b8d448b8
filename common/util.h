/* Small shorthands. */
#ifndef COMMON_UTIL_H
#define COMMON_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX, howmany, roundup */
#include <unistd.h>

constexpr size_t KIB = 1 << 10;
constexpr size_t MIB = 1 << 20;
constexpr size_t GIB = 1 << 30;

enum { CACHE_LINE = 64 };

/* No address space is this large, and below it no size that we compute overflows. */
#define MOST_BYTES ((uint64_t)1 << 47)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

static inline size_t clamp(size_t value, size_t low, size_t high)
{
    return MIN(MAX(value, low), high);
}

static inline size_t minus_or_zero(size_t amount, size_t less)
{
    return amount - MIN(amount, less);
}

static inline void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

#endif
