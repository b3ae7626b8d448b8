/* For python_calls.py: loops of the C calls that it times beside the Python package's. */
#include <gpusum.h>

#define LOOP(name)                                                                                 \
    GPUSUM_API gpusum_status name(void *handle, float *arrays[3], size_t count, int times)

LOOP(loop_add);
LOOP(loop_push);
LOOP(loop_all_reduce);

LOOP(loop_add)
{
    gpusum_status status = GPUSUM_OK;
    while (!status && times--)
        status = gpusum_add(handle, GPUSUM_F32, arrays[0], arrays[1], arrays[2], count, nullptr);
    return status;
}

LOOP(loop_push)
{
    gpusum_tensor tensor = {.type = GPUSUM_F32, .rank = 1, .shape = &count, .data = arrays[0]};
    gpusum_push push = {.tensors = &tensor, .tensor_count = 1};
    gpusum_status status = GPUSUM_OK;
    while (!status && times--)
        status = gpusum_total_push(handle, &push, nullptr);
    return status;
}

LOOP(loop_all_reduce)
{
    gpusum_job job = {
        .type = GPUSUM_F32, .count = count, .a = arrays[0], .out = arrays[0], .mean = true};
    gpusum_status status = GPUSUM_OK;
    while (!status && times--)
        status = gpusum_all_reduce(handle, &job, nullptr);
    return status;
}
