#include "client/lib/gpus.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/gpu_driver.h"

static gpusum_status enter(const struct gpu *gpu, gpusum_error *err)
{
    return GPU_DRIVER(cuCtxPushCurrent, gpu->context);
}

/* Follows each `enter` that has succeeded, and passes a status on. */
static gpusum_status leave(gpusum_status status)
{
    gpu_driver.cuCtxPopCurrent(&(void *){nullptr});
    return status;
}

static void close_gpu(struct gpu *gpu)
{
    if (gpu->stream)
        gpu_driver.cuStreamDestroy(gpu->stream);
    if (gpu->context)
        gpu_driver.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

void gpus_close(struct gpus *gpus)
{
    for (struct gpu *gpu = gpus->first, *next; gpu; gpu = next) {
        next = gpu->next;
        close_gpu(gpu);
    }
    pthread_mutex_destroy(&gpus->lock);
}

static gpusum_status add_gpu(struct gpus *gpus, int device, struct gpu **added, gpusum_error *err)
{
    struct gpu *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *gpu = (struct gpu){gpus->first, .device = device};
    if (gpu_driver_load(err) || GPU_DRIVER(cuDeviceGetUuid, gpu->uuid.bytes, device) ||
        GPU_DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, device) || enter(gpu, err) ||
        leave(GPU_DRIVER(cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING))) {
        close_gpu(gpu);
        return FAIL(err, GPUSUM_SYSTEM, "cannot use cuda:%d: %s", device, err->message);
    }
    *added = gpus->first = gpu;
    return GPUSUM_OK;
}

gpusum_status gpus_get(struct gpus *gpus, int device, struct gpu **gpu, gpusum_error *err)
{
    pthread_mutex_lock(&gpus->lock);
    *gpu = gpus->first;
    while (*gpu && (*gpu)->device != device)
        *gpu = (*gpu)->next;
    gpusum_status status = *gpu ? GPUSUM_OK : add_gpu(gpus, device, gpu, err);
    pthread_mutex_unlock(&gpus->lock);
    return status;
}

gpusum_status gpus_locate(struct gpus *gpus, const void *data, struct gpu **gpu, gpusum_error *err)
{
    static const int names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type = 0, device = 0;
    void *values[] = {&type, &device};
    *gpu = nullptr;
    if (gpu_driver_load(err) ||
        GPU_DRIVER(cuPointerGetAttributes, COUNT_OF(names), names, values, data))
        return GPUSUM_SYSTEM;
    return type == CU_MEMORYTYPE_DEVICE ? gpus_get(gpus, device, gpu, err) : GPUSUM_OK;
}

gpusum_status gpu_await_caller(const struct gpu *gpu, const gpusum_gpu *caller, gpusum_error *err)
{
    if (caller->ready)
        return GPUSUM_OK;
    return enter(gpu, err) ? GPUSUM_SYSTEM : leave(GPU_DRIVER(cuStreamSynchronize, caller->stream));
}

gpusum_status gpu_copy_many(const struct gpu *gpu, const struct gpu_copy *copies, size_t count,
                            gpusum_error *err)
{
    if (enter(gpu, err))
        return GPUSUM_SYSTEM;
    gpusum_status status = GPUSUM_OK;
    for (const struct gpu_copy *copy = copies; !status && copy < copies + count; copy++)
        if (copy->bytes)
            status = GPU_DRIVER(cuMemcpyAsync, copy->to, copy->from, copy->bytes, gpu->stream);
    return leave(GPU_DRIVER(cuStreamSynchronize, gpu->stream) ? GPUSUM_SYSTEM : status);
}

gpusum_status gpu_copy(const struct gpu *gpu, void *to, const void *from, size_t bytes,
                       gpusum_error *err)
{
    return gpu_copy_many(gpu, &(struct gpu_copy){to, from, bytes}, 1, err);
}

gpusum_status gpu_allocate(const struct gpu *gpu, size_t size, char **data, gpusum_error *err)
{
    if (enter(gpu, err))
        return GPUSUM_SYSTEM;
    char *fresh;
    if (GPU_DRIVER(cuMemAlloc, &fresh, size))
        return leave(GPUSUM_SYSTEM);
    if (GPU_DRIVER(cuMemsetD8Async, fresh, 0, size, gpu->stream) ||
        GPU_DRIVER(cuStreamSynchronize, gpu->stream)) {
        gpu_driver.cuMemFree(fresh);
        return leave(GPUSUM_SYSTEM);
    }
    *data = fresh;
    return leave(GPUSUM_OK);
}

gpusum_status gpu_import(const struct gpu *gpu, int fd, size_t size, char **data, gpusum_error *err)
{
    if (enter(gpu, err))
        return GPUSUM_SYSTEM;
    uint64_t memory;
    if (GPU_DRIVER(cuMemImportFromShareableHandle, &memory, fd,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return leave(GPUSUM_SYSTEM);
    return leave(gpu_driver_map(memory, wire_loan_size(size), gpu->device, data, err));
}

void gpu_free(const struct gpu *gpu, char *data, size_t size, bool imported)
{
    if (enter(gpu, nullptr))
        return;
    gpu_driver.cuCtxSynchronize();
    if (imported)
        gpu_driver_unmap(data, wire_loan_size(size));
    else
        gpu_driver.cuMemFree(data);
    leave(GPUSUM_OK);
}
