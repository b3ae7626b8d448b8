/* Host memory is pinned in slices, which end at multiples of 64 MiB. Pinning holds a lock that
 * every other CUDA call needs, for about 50 ms a GiB, so a huge block in one piece would stop all
 * sums. */
#ifndef SERVICE_ENGINE_CUDA_PINNING_H
#define SERVICE_ENGINE_CUDA_PINNING_H

#include "kernels/cuda.h"
#include "service/engine/cuda/check.h"

/* cudaMemcpyAsync to or from pinned memory. CUDA refuses one copy that spans two slices. */
cudaError_t copy_pinned(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t stream);

/* The address at which a kernel can use pinned memory where it is; or NULL if it cannot. */
char *pinned_for_kernel(char *data, size_t size);

/* copy_pinned for each of them, in no order. It spoils `copies`. */
cudaError_t copy_many_pinned(struct cuda_copy *copies, unsigned count, enum cudaMemcpyKind kind,
                             cudaStream_t stream);

#endif
