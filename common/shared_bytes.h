/* Bytes that several owners read, and the last of them frees. Any thread may call these. */
#ifndef COMMON_SHARED_BYTES_H
#define COMMON_SHARED_BYTES_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

struct shared_bytes {
    atomic_uint owners;
    alignas(max_align_t) char data[];
};

/* With one owner. NULL if out of memory. */
static inline struct shared_bytes *shared_bytes_new(size_t size)
{
    struct shared_bytes *bytes = malloc(sizeof *bytes + size);
    if (bytes)
        atomic_init(&bytes->owners, 1);
    return bytes;
}

static inline struct shared_bytes *shared_bytes_hold(struct shared_bytes *bytes)
{
    bytes->owners++;
    return bytes;
}

/* NULL is allowed. */
static inline void shared_bytes_release(struct shared_bytes *bytes)
{
    if (bytes && --bytes->owners == 0)
        free(bytes);
}

#endif
