/* Buffers for arrays. */
#ifndef CLIENT_CLI_ADD_MEMORY_H
#define CLIENT_CLI_ADD_MEMORY_H

#include <stdlib.h>
#include <sys/mman.h>

#include "common/util.h"

/* malloc(), on huge pages if it is large: faulting in small ones costs more than filling them. */
static inline void *memory_get(size_t bytes)
{
    const size_t huge_page = 2 * MIB;
    if (bytes < huge_page)
        return malloc(MAX(bytes, 1));
    bytes = roundup(bytes, huge_page);
    void *memory = aligned_alloc(huge_page, bytes);
    if (memory)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

#endif
