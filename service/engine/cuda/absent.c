/* gpu.h for a build without the CUDA Toolkit. It finds no GPU, so nothing calls the rest. */
#include "service/engine/gpu.h"

#include "common/error.h"
#include "service/engine/device.h"

#define WHY "this gpu-sumd was built without CUDA, because " GPUSUM_WHY_NO_CUDA

const struct device_ops gpu_ops;

gpusum_status gpu_count(struct gpu_census *census, gpusum_error *err)
{
    *census = (struct gpu_census){.why_none = WHY};
    return error_clear(err);
}

/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

gpusum_status gpu_describe(int gpu, char *name, size_t size, size_t *memory, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_print_facts(int gpu, FILE *file, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_check(int gpu, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

void gpu_release(int gpu)
{
}

gpusum_status gpu_pin(int gpu, void *data, size_t size, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_unpin(int gpu, void *data, size_t size, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_uuid(int gpu, unsigned char *uuid, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_lend(int gpu, size_t size, char **data, int *fd, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

void gpu_take_back(int gpu, char *data, size_t size)
{
}

gpusum_status gpu_link_limit(int gpu, double *rate, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
