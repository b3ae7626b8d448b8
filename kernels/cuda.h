/* Launches sums, and passes over totals, on the current GPU. */
#ifndef KERNELS_CUDA_H
#define KERNELS_CUDA_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/pass.h"
#include "protocol/array.h"
#include "protocol/sum.h"

struct cuda_operand {
    struct array array;
    double weight; /* 1 if the sum has no weights */
};

/* The arrays of one launch, of any alignment, at addresses that the GPU can use. */
struct cuda_arrays {
    const struct cuda_operand *operands;
    const struct cuda_operand *table; /* a copy of them in device memory; a pair needs none */
    struct array out;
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

struct cuda_copy {
    char *to;
    const char *from;
    size_t bytes;
};

enum { CUDA_MOST_COPIES = 64, CUDA_COPY_ALIGNMENT = 16 };

/* Enqueues copies of at least a byte each as one kernel. All their addresses are aligned. */
cudaError_t cuda_copy_launch(const struct cuda_copy *copies, unsigned count, cudaStream_t stream);

/* Enqueues a pass of at least one element, all in device memory. It reports the index of a bad
 * element's sum as a sum does in struct cuda_arrays. */
cudaError_t cuda_pass_launch(const struct pass *pass, unsigned long long *first_bad, int *any_bad,
                             cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
