#ifndef COMMON_COMPARE_H
#define COMMON_COMPARE_H

#include <stdint.h>
#include <string.h>

/* -1, 0 or 1, as `a` is below, at or above `b`. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* For tsearch and qsort, on anything that starts with a uint64_t. */
static inline int compare_u64(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return COMPARE(a, b);
}

/* The same for anything that starts with a text. */
static inline int compare_texts(const void *left, const void *right)
{
    return strcmp(left, right);
}

#endif
