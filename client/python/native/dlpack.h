/* The structs in DLPack's capsules, version 1. Their layout is fixed by that standard. */
#ifndef CLIENT_PYTHON_NATIVE_DLPACK_H
#define CLIENT_PYTHON_NATIVE_DLPACK_H

#include <stdint.h>

enum dlpack_kind {
    DLPACK_SIGNED = 0,
    DLPACK_UNSIGNED = 1,
    DLPACK_FLOAT = 2,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
};

enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_PINNED = 3 }; /* devices */
enum { DLPACK_READ_ONLY = 1, DLPACK_COPY = 2 };              /* flags */

/* A capsule named "dltensor" starts with this. */
struct dlpack_tensor {
    char *data;
    int32_t device, device_index;
    int32_t rank;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL for C order */
    uint64_t offset;
};

/* A capsule named "dltensor_versioned" holds this. */
struct dlpack_versioned {
    uint32_t major, minor;
    void *context;
    void (*free)(struct dlpack_versioned *self);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

#endif
