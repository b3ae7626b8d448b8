/* What clients and workers both name: element types, overflow modes and status codes.
 * The numbers are those on the wire, and never change. Programs include <gpusum.h>. */
#ifndef GPUSUM_TYPES_H
#define GPUSUM_TYPES_H

#include <stdint.h>

/* X(NAME, number, name, bytes, kind) */
#define GPUSUM_TYPES(X)                                                                            \
    X(I8, 1, i8, 1, SIGNED)                                                                        \
    X(U8, 2, u8, 1, UNSIGNED)                                                                      \
    X(I16, 3, i16, 2, SIGNED)                                                                      \
    X(U16, 4, u16, 2, UNSIGNED)                                                                    \
    X(I32, 5, i32, 4, SIGNED)                                                                      \
    X(U32, 6, u32, 4, UNSIGNED)                                                                    \
    X(I64, 7, i64, 8, SIGNED)                                                                      \
    X(U64, 8, u64, 8, UNSIGNED)                                                                    \
    X(F16, 9, f16, 2, FLOAT)                                                                       \
    X(BF16, 10, bf16, 2, FLOAT)                                                                    \
    X(F32, 11, f32, 4, FLOAT)                                                                      \
    X(F64, 12, f64, 8, FLOAT)

/* GPUSUM_I8 ... GPUSUM_F64 */
typedef enum gpusum_type {
    GPUSUM_SAME_TYPE = 0, /* as a result type: the type of the operands */
#define GPUSUM_X(NAME, number, name, bytes, kind) GPUSUM_##NAME = (number),
    GPUSUM_TYPES(GPUSUM_X)
#undef GPUSUM_X
} gpusum_type;

/* What happens to an integer result that does not fit its type. */
typedef enum gpusum_overflow {
    GPUSUM_OVERFLOW_ERROR = 0, /* the sum fails with GPUSUM_RANGE */
    GPUSUM_OVERFLOW_WRAP = 1,  /* modulo 2^bits, as NumPy does */
    GPUSUM_OVERFLOW_SATURATE = 2,
} gpusum_overflow;

/* X(NAME, number, name), grouped by who must act. */
#define GPUSUM_STATUSES(X)                                                                         \
    X(OK, 0, ok)                                                                                   \
    /* The caller: the same request will fail again. */                                            \
    X(INVALID, 1, invalid) /* a bad argument or a malformed request */                             \
    X(RANGE, 2, range)     /* a value does not fit; the error names the element */                 \
    X(LIMIT, 3, limit)     /* past a stated limit */                                               \
    /* Whoever sent the chunk: send it again. The library does, and never returns these. */        \
    X(BUSY, 4, busy)         /* after a pause */                                                   \
    X(DRAINING, 5, draining) /* to another worker: this one is stopping */                         \
    X(DEVICE, 6, device)     /* to another worker: this one's GPU failed */                        \
    X(NO_BLOCK, 7, no_block) /* after attaching the shared block again */                          \
    /* The operator. */                                                                            \
    X(PROTOCOL, 8, protocol) /* the other side speaks another version, or nonsense */              \
    X(DENIED, 9, denied)     /* a wrong or missing key, or no access to the socket */              \
    X(TIMEOUT, 10, timeout)  /* no progress for the length of the timeout */                       \
    X(LOST, 11, lost)        /* a total, or a sum in place in shared memory, lost its worker */    \
    X(SYSTEM, 12, system)    /* out of memory or descriptors, or a file failed */                  \
    /* The user of a total. */                                                                     \
    X(MISSING, 13, missing)     /* there is no such total */                                       \
    X(DUPLICATE, 14, duplicate) /* that total exists, or that contributor has pushed */            \
    /* Whoever sent a request for a total. The library acts on these, and never returns them. */   \
    X(WAITING, 15, waiting) /* its turn has not come: send it again */                             \
    X(EXPIRED, 16, expired) /* the worker has let go of the push or pull: begin it again */        \
    /* Nobody: the caller has given the job up. */                                                 \
    X(WITHDRAWN, 17, withdrawn)

/* GPUSUM_OK, GPUSUM_INVALID ... */
typedef enum gpusum_status {
#define GPUSUM_X(NAME, number, name) GPUSUM_##NAME = (number),
    GPUSUM_STATUSES(GPUSUM_X)
#undef GPUSUM_X
} gpusum_status;

typedef struct gpusum_error {
    gpusum_status status;
    uint64_t element;  /* with GPUSUM_RANGE: the index of the first element that does not fit */
    char message[496]; /* one line that names the cause; empty with GPUSUM_OK */
} gpusum_error;

/* What a tensor's elements are. */
typedef enum gpusum_form {
    GPUSUM_REAL = 0,
    GPUSUM_COMPLEX = 1, /* two floats of the type */
    GPUSUM_BOOL = 2,    /* a u8 */
} gpusum_form;

/* An array in C order: all of a total, or one of its named tensors. */
typedef struct gpusum_tensor {
    const char *name; /* NULL if it is the only one */
    gpusum_type type;
    gpusum_form form;
    unsigned rank;
    const uint64_t *shape;
    void *data;             /* which a push only reads */
    uint64_t offset, bytes; /* within a snapshot's data; a push ignores them */
} gpusum_tensor;

#define GPUSUM_MAX_OPERANDS 1024 /* and ranks of a group */
#define GPUSUM_MAX_NAME 127      /* bytes, of a group, a total or a contributor */
#define GPUSUM_MAX_RANK 64       /* of a tensor */

#define GPUSUM_DEFAULT_ENDPOINT "tcp://127.0.0.1:5757"

#endif
