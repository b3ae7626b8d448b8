/* The GPUs of this host: how many, what they are, and pinning memory for them. */
#include "service/engine/gpu.h"

#include "common/util.h"
#include "service/engine/cuda/check.h"
#include "service/engine/cuda/requirements.h"

gpusum_status gpu_count(struct gpu_census *census, gpusum_error *err)
{
    *census = (struct gpu_census){.why_none = "no NVIDIA driver is installed"};
    /* A missing driver and an old one give the same error. Only the version tells them apart. */
    int driver = 0;
    cudaError_t code = cudaDriverGetVersion(&driver);
    if (code == cudaErrorStubLibrary || (code == cudaSuccess && driver == 0))
        return GPUSUM_OK;

    code = cudaGetDeviceCount(&census->count);
    if (code != cudaSuccess)
        census->count = 0;
    if (code == cudaErrorStubLibrary)
        return GPUSUM_OK;
    census->why_none = "the NVIDIA driver finds no device";
    if (code == cudaErrorNoDevice || !cuda_check(code, "cudaGetDeviceCount", err))
        return GPUSUM_OK;
    if (code == cudaErrorInsufficientDriver)
        return gpu_refuse_driver(driver, err);
    return FAIL(err, GPUSUM_DEVICE, "the NVIDIA driver, for CUDA %d.%d, does not work: %s",
                CUDA_MAJOR(driver), CUDA_MINOR(driver), err->message);
}

gpusum_status gpu_describe(int gpu, char *name, size_t size, size_t *memory, gpusum_error *err)
{
    struct cudaDeviceProp facts;
    CUDA_TRY(cudaGetDeviceProperties(&facts, gpu));
    snprintf(name, size, "%s", facts.name);
    *memory = facts.totalGlobalMem;
    return GPUSUM_OK;
}

gpusum_status gpu_print_facts(int gpu, FILE *file, gpusum_error *err)
{
    struct cudaDeviceProp facts;
    int kilohertz;
    CUDA_TRY(cudaGetDeviceProperties(&facts, gpu));
    CUDA_TRY(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, gpu));
    fprintf(file, "cuda:%d: %s\n", gpu, facts.name);
    fprintf(file, "  compute capability  %d.%d\n", facts.major, facts.minor);
    fprintf(file, "  memory              %zu MiB\n", facts.totalGlobalMem / MIB);
    fprintf(file, "  multiprocessors     %d\n", facts.multiProcessorCount);
    fprintf(file, "  warp size           %d\n", facts.warpSize);
    fprintf(file, "  threads a block     %d\n", facts.maxThreadsPerBlock);
    fprintf(file, "  grid limits         %d x %d x %d\n", facts.maxGridSize[0],
            facts.maxGridSize[1], facts.maxGridSize[2]);
    fprintf(file, "  clock               %d MHz\n", kilohertz / 1000);
    fprintf(file, "  copy engines        %d\n", facts.asyncEngineCount);
    gpusum_error why;
    if (gpu_check(gpu, &why))
        fprintf(file, "  cannot be used      %s\n", why.message);
    return GPUSUM_OK;
}

void gpu_release(int gpu)
{
    if (cudaSetDevice(gpu) == cudaSuccess)
        cudaDeviceReset();
}
