/* GPU memory that a client maps too. */
#include "service/engine/gpu.h"

#include "common/gpu_driver.h"
#include "common/util.h"
#include "service/engine/cuda/check.h"

gpusum_status gpu_uuid(int gpu, unsigned char *uuid, gpusum_error *err)
{
    return gpu_driver_load(err) ? GPUSUM_SYSTEM : GPU_DRIVER(cuDeviceGetUuid, uuid, gpu);
}

/* New memory may hold what this process had there before, which is other clients' data. */
static gpusum_status clear(char *data, size_t size, gpusum_error *err)
{
    cudaStream_t stream;
    CUDA_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    cudaError_t code = cudaMemsetAsync(data, 0, size, stream);
    if (!code)
        code = cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    return cuda_check(code, "cudaMemsetAsync", err);
}

gpusum_status gpu_lend(int gpu, size_t size, char **data, int *fd, gpusum_error *err)
{
    const struct cu_allocation how = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu}};
    uint64_t memory;
    int exported;
    CUDA_TRY(cudaSetDevice(gpu));
    if (gpu_driver_load(err) || GPU_DRIVER(cuMemCreate, &memory, size, &how, 0))
        return GPUSUM_SYSTEM;
    if (GPU_DRIVER(cuMemExportToShareableHandle, &exported, memory, how.handle_types, 0)) {
        gpu_driver.cuMemRelease(memory);
        return GPUSUM_SYSTEM;
    }
    gpusum_status status = gpu_driver_map(memory, size, gpu, data, err);
    if (!status && (status = clear(*data, size, err)))
        gpu_driver_unmap(*data, size);
    if (status)
        close(exported);
    else
        *fd = exported;
    return status;
}

void gpu_take_back(int gpu, char *data, size_t size)
{
    if (cudaSetDevice(gpu) == cudaSuccess)
        gpu_driver_unmap(data, size);
}
