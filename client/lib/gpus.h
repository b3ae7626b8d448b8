/* The GPUs that a client's caller has arrays on. Any thread may call these, and each leaves the
 * thread's current CUDA context as it was. They block, and fail with GPUSUM_SYSTEM. */
#ifndef CLIENT_GPUS_H
#define CLIENT_GPUS_H

#include <gpusum.h>
#include <pthread.h>
#include <stdatomic.h>

#include "protocol/wire.h"

struct gpu {
    struct gpu *next;
    int device;
    struct wire_uuid uuid;
    void *context; /* the primary one, which CUDA's runtime uses too */
    void *stream;  /* the library's own, so its copies wait for none of the caller's work */
    atomic_uint_fast64_t refused_by; /* the contact_id of a worker that lends nothing on it */
};

struct gpus {
    pthread_mutex_t lock;
    struct gpu *first;
};

void gpus_close(struct gpus *gpus);

/* The GPU of that number. Nothing but this and gpus_locate loads the driver. */
gpusum_status gpus_get(struct gpus *gpus, int device, struct gpu **gpu, gpusum_error *err);

/* The GPU that has an address, or NULL if it is the host's. */
gpusum_status gpus_locate(struct gpus *gpus, const void *data, struct gpu **gpu, gpusum_error *err);

/* Waits for the caller's work on its arrays. */
gpusum_status gpu_await_caller(const struct gpu *gpu, const gpusum_gpu *caller, gpusum_error *err);

struct gpu_copy {
    void *to;
    const void *from;
    size_t bytes;
};

/* Either end of each may be anywhere. Nothing is under way on return, even after a failure. */
gpusum_status gpu_copy_many(const struct gpu *gpu, const struct gpu_copy *copies, size_t count,
                            gpusum_error *err);

gpusum_status gpu_copy(const struct gpu *gpu, void *to, const void *from, size_t bytes,
                       gpusum_error *err);

/* Zeroed memory of this process's own, and memory that a worker has lent as `fd`. */
gpusum_status gpu_allocate(const struct gpu *gpu, size_t size, char **data, gpusum_error *err);
gpusum_status gpu_import(const struct gpu *gpu, int fd, size_t size, char **data,
                         gpusum_error *err);

/* As cudaFree does, it first waits for all of this process's work on the GPU. */
void gpu_free(const struct gpu *gpu, char *data, size_t size, bool imported);

#endif
