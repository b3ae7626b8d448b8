/* Measures the link with bare copies, as the yardstick for --tune. */
#include "service/engine/gpu.h"

#include "common/host.h"
#include "common/util.h"
#include "service/engine/cuda/check.h"

constexpr size_t COPY = 32 * MIB;
constexpr nanos DURATION = 300 * MILLISECOND;
enum { COPIES_OUT = 8 };

struct probe {
    char *host, *device; /* two copies' worth to go in, then one to come out */
    cudaStream_t in, out;
};

static gpusum_status time_round(const struct probe *probe, nanos *time, gpusum_error *err)
{
    nanos start = clock_now();
    for (int i = 0; i < COPIES_OUT; i++) {
        CUDA_TRY(cudaMemcpyAsync(probe->device, probe->host, 2 * COPY, cudaMemcpyHostToDevice,
                                 probe->in));
        CUDA_TRY(cudaMemcpyAsync(probe->host + 2 * COPY, probe->device + 2 * COPY, COPY,
                                 cudaMemcpyDeviceToHost, probe->out));
    }
    CUDA_TRY(cudaStreamSynchronize(probe->in));
    CUDA_TRY(cudaStreamSynchronize(probe->out));
    *time = clock_now() - start;
    return GPUSUM_OK;
}

static gpusum_status measure(struct probe *probe, double *rate, gpusum_error *err)
{
    CUDA_TRY(cudaHostAlloc((void **)&probe->host, 3 * COPY, cudaHostAllocDefault));
    CUDA_TRY(cudaMalloc((void **)&probe->device, 3 * COPY));
    CUDA_TRY(cudaStreamCreateWithFlags(&probe->in, cudaStreamNonBlocking));
    CUDA_TRY(cudaStreamCreateWithFlags(&probe->out, cudaStreamNonBlocking));
    memset(probe->host, 0x5a, 3 * COPY);

    nanos best = NEVER;
    for (nanos spent = 0, time; spent < DURATION; spent += time) {
        if (time_round(probe, &time, err))
            return GPUSUM_DEVICE;
        best = MIN(best, time);
    }
    *rate = (double)(3 * COPY * COPIES_OUT) / seconds(best);
    return GPUSUM_OK;
}

gpusum_status gpu_link_limit(int gpu, double *rate, gpusum_error *err)
{
    CUDA_TRY(cudaSetDevice(gpu));
    struct probe probe = {0};
    gpusum_status status = measure(&probe, rate, err);
    if (probe.in)
        cudaStreamDestroy(probe.in);
    if (probe.out)
        cudaStreamDestroy(probe.out);
    cudaFree(probe.device);
    cudaFreeHost(probe.host);
    return status;
}
