#include "service/engine/cuda/pinning.h"

#include "common/util.h"
#include "service/engine/gpu.h"

constexpr size_t SLICE = 64 * MIB;

/* A copy engine takes about 5 us to start each copy, which is much for a shorter one. */
constexpr size_t KERNEL_COPIES_UP_TO = 512 * KIB;

/* CUDA's lock is not fair: without a pause, the threads that wait for it would never get it. */
enum { PAUSE_US = 200 };

/* The bytes from `at` to the end of its slice, or to `end` if that comes first. */
static size_t slice_from(const char *at, const char *end)
{
    return MIN(SLICE - (uintptr_t)at % SLICE, (size_t)(end - at));
}

gpusum_status gpu_pin(int gpu, void *data, size_t size, gpusum_error *err)
{
    CUDA_TRY(cudaSetDevice(gpu));
    char *start = data, *end = start + size;
    for (char *at = start; at < end; at += slice_from(at, end)) {
        if (at != start)
            usleep(PAUSE_US);
        cudaError_t code = cudaHostRegister(at, slice_from(at, end), cudaHostRegisterPortable);
        if (cuda_check(code, "cudaHostRegister", err)) {
            gpu_unpin(gpu, start, (size_t)(at - start), nullptr);
            /* Only the error of a GPU that has failed outlasts being read. */
            cudaGetLastError();
            return err->status = cudaGetLastError() ? GPUSUM_DEVICE : GPUSUM_LIMIT;
        }
    }
    return GPUSUM_OK;
}

gpusum_status gpu_unpin(int gpu, void *data, size_t size, gpusum_error *err)
{
    CUDA_TRY(cudaSetDevice(gpu));
    char *start = data, *end = start + size;
    for (char *at = start; at < end; at += slice_from(at, end)) {
        if (at != start)
            usleep(PAUSE_US);
        CUDA_TRY(cudaHostUnregister(at));
    }
    return GPUSUM_OK;
}

cudaError_t copy_pinned(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t stream)
{
    const char *host = kind == cudaMemcpyHostToDevice ? from : to;
    cudaError_t code = cudaSuccess;
    for (size_t at = 0, part; !code && at < size; at += part) {
        part = slice_from(host + at, host + size);
        code = cudaMemcpyAsync((char *)to + at, (const char *)from + at, part, kind, stream);
    }
    return code;
}

char *pinned_for_kernel(char *data, size_t size)
{
    void *address;
    bool usable = slice_from(data, data + size) == size &&
                  cudaHostGetDevicePointer(&address, data, 0) == cudaSuccess;
    return usable ? address : nullptr;
}

/* Points a copy's host end at where a kernel finds it, if a kernel is to do the copy. */
static bool suits_kernel(struct cuda_copy *copy, enum cudaMemcpyKind kind)
{
    bool inward = kind == cudaMemcpyHostToDevice;
    if (copy->bytes > KERNEL_COPIES_UP_TO ||
        ((uintptr_t)copy->to | (uintptr_t)copy->from) % CUDA_COPY_ALIGNMENT)
        return false;
    char *host = pinned_for_kernel(inward ? (char *)copy->from : copy->to, copy->bytes);
    if (host && inward)
        copy->from = host;
    else if (host)
        copy->to = host;
    return host;
}

cudaError_t copy_many_pinned(struct cuda_copy *copies, unsigned count, enum cudaMemcpyKind kind,
                             cudaStream_t stream)
{
    cudaError_t code = cudaSuccess;
    unsigned for_kernel = 0;
    for (unsigned i = 0; !code && i < count; i++) {
        if (count > 1 && suits_kernel(&copies[i], kind))
            copies[for_kernel++] = copies[i];
        else
            code = copy_pinned(copies[i].to, copies[i].from, copies[i].bytes, kind, stream);
    }
    for (unsigned i = 0; !code && i < for_kernel; i += CUDA_MOST_COPIES)
        code = cuda_copy_launch(&copies[i], MIN(for_kernel - i, CUDA_MOST_COPIES), stream);
    return code;
}
