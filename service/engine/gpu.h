/* What the worker asks of CUDA besides sums. Without CUDA, cuda/absent.c stands in. */
#ifndef SERVICE_ENGINE_GPU_H
#define SERVICE_ENGINE_GPU_H

#include <stddef.h>
#include <stdio.h>

#include <gpusum_types.h>

struct gpu_census {
    int count;
    const char *why_none;
};

/* A host with no GPU or no driver is not an error; a driver that does not work is. */
gpusum_status gpu_count(struct gpu_census *census, gpusum_error *err);

gpusum_status gpu_describe(int gpu, char *name, size_t size, size_t *memory, gpusum_error *err);
gpusum_status gpu_print_facts(int gpu, FILE *file, gpusum_error *err);

/* Says what rules a GPU out, as far as that shows without setting anything up on it. */
gpusum_status gpu_check(int gpu, gpusum_error *err);

/* Frees all that this process has set up on a GPU that it will not use. */
void gpu_release(int gpu);

/* Pins whole pages for every GPU, through the context of one that is in use. Both are slow.
 * Pinning gives GPUSUM_DEVICE if the GPU has failed, and otherwise GPUSUM_LIMIT. */
gpusum_status gpu_pin(int gpu, void *data, size_t size, gpusum_error *err);
gpusum_status gpu_unpin(int gpu, void *data, size_t size, gpusum_error *err);

/* Writes the 16 bytes that name a GPU in every process. */
gpusum_status gpu_uuid(int gpu, unsigned char *uuid, gpusum_error *err);

/* Zeroed GPU memory, and a descriptor by which another process can map it. The caller closes that.
 * Whatever that process does, the memory stays valid here until gpu_take_back. Both are slow. */
gpusum_status gpu_lend(int gpu, size_t size, char **data, int *fd, gpusum_error *err);
void gpu_take_back(int gpu, char *data, size_t size);

/* The most that pairs can get from the link: bytes a second of two copies in while one goes out. */
gpusum_status gpu_link_limit(int gpu, double *rate, gpusum_error *err);

#endif
