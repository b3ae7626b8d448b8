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

gpusum_status gpu_describe(int, char *, size_t, size_t *, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_print_facts(int, FILE *, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_check(int, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

void gpu_release(int)
{
}

gpusum_status gpu_pin(int, void *, size_t, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_unpin(int, void *, size_t, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_uuid(int, unsigned char *, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

gpusum_status gpu_lend(int, size_t, char **, int *, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}

void gpu_take_back(int, char *, size_t)
{
}

gpusum_status gpu_link_limit(int, double *, gpusum_error *err)
{
    return FAIL(err, GPUSUM_DEVICE, WHY);
}
