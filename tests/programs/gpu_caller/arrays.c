#include "tests/programs/gpu_caller/arrays.h"

#include <stdlib.h>
#include <string.h>

gpusum_client *client;
int device;
thread_local gpusum_gpu gpu;
thread_local unsigned thread_number;

void enter_gpu(void)
{
    void *context;
    DRIVER(cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(cuCtxPushCurrent, context);
    DRIVER(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
}

static bool is_on_gpu(const struct array *array)
{
    return array->place == GPU || array->place == GPU_BLOCK;
}

struct array new_array(enum place place, size_t count)
{
    size_t bytes = count * sizeof(int32_t);
    struct array array = {place, count, .values = malloc(bytes)};
    if (place == HOST)
        array.data = malloc(bytes);
    else if (place == HOST_BLOCK)
        OK(gpusum_alloc, client, bytes, (void **)&array.data);
    else if (place == GPU)
        DRIVER(cuMemAlloc, (char **)&array.data, bytes);
    else
        OK(gpusum_alloc_gpu, client, device, bytes, (void **)&array.data);
    CHECK(array.data && array.values, "out of memory");
    return array;
}

void free_array(struct array *array)
{
    if (array->place == HOST)
        free(array->data);
    else if (array->place == GPU)
        DRIVER(cuMemFree, (char *)array->data);
    else
        OK(gpusum_free, client, array->data);
    free(array->values);
}

static int32_t pattern(size_t index)
{
    return (int32_t)((index + thread_number) % 1021) + 1;
}

void fill(const struct array *array, int32_t factor)
{
    for (size_t i = 0; i < array->count; i++)
        array->values[i] = pattern(i) * factor;
    if (is_on_gpu(array))
        DRIVER(cuMemcpyAsync, array->data, array->values, array->count * 4, gpu.stream);
    else
        memcpy(array->data, array->values, array->count * 4);
}

void expect_values(const struct array *array, int32_t factor)
{
    DRIVER(cuMemcpyAsync, array->values, array->data, array->count * 4, gpu.stream);
    DRIVER(cuStreamSynchronize, gpu.stream);
    size_t i = 0;
    while (i < array->count && array->values[i] == pattern(i) * factor)
        i++;
    CHECK(i == array->count, "element %zu of %zu in '%c' is %d", i, array->count, array->place,
          array->values[i]);
}

gpusum_job doubling(const struct array *from, const struct array *to)
{
    return (gpusum_job){.type = GPUSUM_I32,
                        .count = from->count,
                        .out = to->data,
                        .a = from->data,
                        .b = from->data,
                        .gpu = &gpu};
}
