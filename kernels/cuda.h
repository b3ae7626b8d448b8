/* Launches sums on the current GPU. */
#ifndef KERNELS_CUDA_H
#define KERNELS_CUDA_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "protocol/sum.h"

/* The arrays of one launch, in device memory and of any alignment. */
struct cuda_arrays {
    const void *operands; /* operand i starts `i * stride` bytes from here */
    size_t stride;
    const double *weights; /* a copy of the spec's weights, if it has any */
    void *out;
    uint64_t count;

    /* Touched only by an element out of range, so that a good sum needs no extra copy: the kernel
     * lowers `*first_bad` to its index, and sets `*any_bad`, which is mapped host memory, to 1. */
    unsigned long long *first_bad;
    int *any_bad;
};

/* Loads every kernel, so that no launch has to. Fails if none of them runs on this GPU. */
cudaError_t cuda_sum_load(void);

/* Enqueues a sum of count > 0 elements. `block_size` is a multiple of 32, up to 1,024. */
cudaError_t cuda_sum_launch(const struct sum_spec *spec, const struct cuda_arrays *arrays,
                            unsigned block_size, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
