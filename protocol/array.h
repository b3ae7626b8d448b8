/* An array as the worker and the kernels see it: its type, and where it is. */
#ifndef PROTOCOL_ARRAY_H
#define PROTOCOL_ARRAY_H

#include <stdint.h>

#include <gpusum_types.h>

enum array_memory {
    IN_ORDINARY_MEMORY, /* such as a ZeroMQ frame; a GPU gets it through a staging buffer */
    IN_PINNED_BUFFER,   /* beside the other such arrays of its sum, in one pinned buffer */
    IN_BLOCK,           /* anywhere in a client's pinned block */
    IN_GPU_MEMORY,      /* the worker's own, which it may have lent as a block */
};

struct array {
    char *data;
    gpusum_type type;
    enum array_memory memory;
};

#endif
