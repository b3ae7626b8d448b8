/* The part of NVIDIA's driver with which the worker and the library share GPU memory. It is loaded
 * at run time, so the library needs no CUDA to build or to start. The names, numbers and layouts
 * are those of cuda.h, which never changes them. An address on a GPU is a pointer here. */
#ifndef COMMON_GPU_DRIVER_H
#define COMMON_GPU_DRIVER_H

#include <stddef.h>

#include <gpusum_types.h>

enum {
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_STREAM_NON_BLOCKING = 1,
};

struct cu_location {
    int type, device;
};

struct cu_allocation {
    int type, handle_types;
    struct cu_location location;
    uint64_t unused[2];
};

struct cu_access {
    struct cu_location location;
    int flags;
};

/* X(name, the suffix of its symbol, parameters). Each returns 0 or the number of an error. */
#define GPU_DRIVER_FUNCTIONS(X)                                                                    \
    X(cuInit, , (unsigned flags))                                                                  \
    X(cuGetErrorName, , (int error, const char **name))                                            \
    X(cuDeviceGetUuid, _v2, (unsigned char *uuid, int device))                                     \
    X(cuDevicePrimaryCtxRetain, , (void **context, int device))                                    \
    X(cuDevicePrimaryCtxRelease, _v2, (int device))                                                \
    X(cuCtxPushCurrent, _v2, (void *context))                                                      \
    X(cuCtxPopCurrent, _v2, (void **context))                                                      \
    X(cuCtxSynchronize, , (void))                                                                  \
    X(cuStreamCreate, , (void **stream, unsigned flags))                                           \
    X(cuStreamDestroy, _v2, (void *stream))                                                        \
    X(cuStreamSynchronize, , (void *stream))                                                       \
    X(cuPointerGetAttributes, , (unsigned count, const int *names, void **values, const void *at)) \
    X(cuMemcpyAsync, , (void *to, const void *from, size_t size, void *stream))                    \
    X(cuMemsetD8Async, , (void *to, unsigned char value, size_t size, void *stream))               \
    X(cuMemAlloc, _v2, (char **data, size_t size))                                                 \
    X(cuMemFree, _v2, (char *data))                                                                \
    X(cuMemCreate, ,                                                                               \
      (uint64_t *memory, size_t size, const struct cu_allocation *how, uint64_t flags))            \
    X(cuMemRelease, , (uint64_t memory))                                                           \
    X(cuMemExportToShareableHandle, , (int *fd, uint64_t memory, int type, uint64_t flags))        \
    X(cuMemImportFromShareableHandle, , (uint64_t *memory, intptr_t fd, int type))                 \
    X(cuMemAddressReserve, ,                                                                       \
      (char **data, size_t size, size_t alignment, char *wanted, uint64_t flags))                  \
    X(cuMemAddressFree, , (char *data, size_t size))                                               \
    X(cuMemMap, , (char *data, size_t size, size_t offset, uint64_t memory, uint64_t flags))       \
    X(cuMemUnmap, , (char *data, size_t size))                                                     \
    X(cuMemSetAccess, , (char *data, size_t size, const struct cu_access *access, size_t count))

/* It may be used once gpu_driver_load has succeeded. */
extern struct gpu_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define X(name, suffix, parameters) int(*name) parameters;
    GPU_DRIVER_FUNCTIONS(X)
#undef X
} gpu_driver;

/* Any thread may call these. They fail with GPUSUM_SYSTEM. */

gpusum_status gpu_driver_load(gpusum_error *err);

gpusum_status gpu_driver_check(int code, const char *call, gpusum_error *err);

/* Calls a function of the driver, and gives a status. A failure fills the caller's `err`. */
#define GPU_DRIVER(name, ...) gpu_driver_check(gpu_driver.name(__VA_ARGS__), #name, err)

/* Maps memory that was created or imported, and takes over its handle even after a failure. The
 * memory lasts until every process has unmapped it, so none can take it away from another. */
gpusum_status gpu_driver_map(uint64_t memory, size_t size, int device, char **data,
                             gpusum_error *err);
void gpu_driver_unmap(char *data, size_t size);

#endif
