#ifndef COMMON_HASH_H
#define COMMON_HASH_H

#include <stdint.h>

/* FNV-1a, of 64 bits. It places totals on workers and names their files, so it never changes. */
static inline uint64_t hash_text(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

#endif
