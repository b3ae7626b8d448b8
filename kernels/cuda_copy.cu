/* Many short copies over the link as one kernel, which starts far sooner than they would one by
 * one. */
#include "kernels/cuda.h"

#include <sys/param.h>

namespace
{

constexpr unsigned THREADS = 256, EACH = 4;
constexpr size_t TILE = size_t{THREADS} * EACH * sizeof(uint4);
static_assert(sizeof(uint4) == CUDA_COPY_ALIGNMENT);

struct copy_list {
    cuda_copy copies[CUDA_MOST_COPIES];
};

__global__ __launch_bounds__(THREADS) void copy_tiles(const copy_list list)
{
    const cuda_copy copy = list.copies[blockIdx.y];
    const size_t packets = copy.bytes / sizeof(uint4);
    const size_t start = size_t{blockIdx.x} * THREADS * EACH + threadIdx.x;

    /* All loads come first, so that they are under way together. */
    uint4 held[EACH] = {};
#pragma unroll
    for (unsigned i = 0; i < EACH; i++)
        if (start + i * THREADS < packets)
            held[i] = ((const uint4 *)copy.from)[start + i * THREADS];
#pragma unroll
    for (unsigned i = 0; i < EACH; i++)
        if (start + i * THREADS < packets)
            ((uint4 *)copy.to)[start + i * THREADS] = held[i];

    const size_t rest = packets * sizeof(uint4) + start;
    if (rest < copy.bytes)
        copy.to[rest] = copy.from[rest];
}

} // namespace

cudaError_t cuda_copy_launch(const cuda_copy *copies, unsigned count, cudaStream_t stream)
{
    copy_list list;
    size_t longest = 0;
    for (unsigned i = 0; i < count; i++) {
        list.copies[i] = copies[i];
        longest = MAX(longest, copies[i].bytes);
    }
    void *arguments[] = {&list};
    return cudaLaunchKernel((const void *)copy_tiles, dim3((unsigned)howmany(longest, TILE), count),
                            dim3(THREADS), arguments, 0, stream);
}
