/* The arrays in a file, whatever its format. */
#ifndef CLIENT_CLI_FORMATS_TENSOR_H
#define CLIENT_CLI_FORMATS_TENSOR_H

#include <jansson.h>

#include "protocol/names.h"
#include "protocol/phrases.h"

/* What a file's elements are. Workers see only the scalars that they are made of. */
struct dtype {
    gpusum_type scalar;
    gpusum_form form;
};

struct tensor {
    char *name; /* NULL in a format that holds one array */
    struct dtype dtype;
    unsigned shard; /* which of a model's files holds it */
    unsigned rank;
    uint64_t *shape;
    uint64_t count;  /* elements */
    uint64_t offset; /* in bytes from the end of the header */
};

struct contents {
    struct tensor *tensors;
    size_t count;
    bool big_endian;
    bool fortran;     /* set only where the two orders differ */
    json_t *metadata; /* or NULL */
};

static inline bool dtype_equal(struct dtype a, struct dtype b)
{
    return a.scalar == b.scalar && a.form == b.form;
}

static inline size_t dtype_size(struct dtype dtype)
{
    return type_size(dtype.scalar) * (dtype.form == GPUSUM_COMPLEX ? 2 : 1);
}

static inline uint64_t tensor_bytes(const struct tensor *tensor)
{
    return tensor->count * dtype_size(tensor->dtype);
}

static inline uint64_t tensor_scalars(const struct tensor *tensor)
{
    return tensor_bytes(tensor) / type_size(tensor->dtype.scalar);
}

const char *dtype_name(struct dtype dtype);

bool tensor_same_shape(const struct tensor *a, const struct tensor *b);

/* Whether C order and Fortran order lay it out differently. */
bool tensor_order_matters(const struct tensor *tensor);

/* Copies `shape` into a tensor whose dtype is set, and counts the elements. Fails if their bytes
 * could not be a file's size. */
gpusum_status tensor_set_shape(struct tensor *tensor, const uint64_t *shape, unsigned rank,
                               gpusum_error *err);

static inline struct phrase tensor_phrase(const struct tensor *tensor)
{
    return name_phrase(tensor->name);
}

/* Gives empty contents `count` zeroed tensors. */
gpusum_status contents_init(struct contents *contents, size_t count, gpusum_error *err);

/* Leaves it empty. */
void contents_free(struct contents *contents);

#endif
