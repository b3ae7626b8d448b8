#include "client/cli/formats/tensor.h"

#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

const char *dtype_name(struct dtype dtype)
{
    if (dtype.form == GPUSUM_COMPLEX)
        return dtype.scalar == GPUSUM_F32 ? "complex64" : "complex128";
    return dtype.form == GPUSUM_BOOL ? "bool" : type_name(dtype.scalar);
}

bool tensor_same_shape(const struct tensor *a, const struct tensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

bool tensor_order_matters(const struct tensor *tensor)
{
    unsigned long_axes = 0;
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        long_axes += tensor->shape[axis] > 1;
    return long_axes > 1 && tensor->count > 0;
}

gpusum_status tensor_set_shape(struct tensor *tensor, const uint64_t *shape, unsigned rank,
                               gpusum_error *err)
{
    /* As in NumPy, the other axes must not be too large even if one has the length 0. */
    int64_t bytes = (int64_t)dtype_size(tensor->dtype);
    tensor->count = 1;
    for (unsigned axis = 0; axis < rank; axis++) {
        if (shape[axis] && ckd_mul(&bytes, bytes, shape[axis]))
            return FAIL(err, GPUSUM_INVALID, "%s has the impossibly large shape %s",
                        tensor_phrase(tensor).text, shape_phrase(shape, rank).text);
        tensor->count *= shape[axis];
    }
    tensor->shape = calloc(rank + 1, sizeof *shape);
    if (!tensor->shape)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    memcpy(tensor->shape, shape, rank * sizeof *shape);
    tensor->rank = rank;
    return GPUSUM_OK;
}

gpusum_status contents_init(struct contents *contents, size_t count, gpusum_error *err)
{
    contents->tensors = calloc(count + 1, sizeof *contents->tensors);
    if (!contents->tensors)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    contents->count = count;
    return GPUSUM_OK;
}

void contents_free(struct contents *contents)
{
    for (size_t i = 0; i < contents->count; i++) {
        free(contents->tensors[i].name);
        free(contents->tensors[i].shape);
    }
    free(contents->tensors);
    json_decref(contents->metadata);
    *contents = (struct contents){0};
}
