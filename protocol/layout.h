/* Which tensors a push or a snapshot has, and where each is among its bytes. They lie end to end,
 * the widest types first so that all are aligned, and otherwise as they are listed. "Layouts" in
 * docs/protocol.md has the encoding. */
#ifndef PROTOCOL_LAYOUT_H
#define PROTOCOL_LAYOUT_H

#include <string.h>

#include "common/util.h"
#include "protocol/names.h"

/* For the encoding of a push's layout, which travels in one request. */
constexpr size_t LAYOUT_LIMIT = 2 * MIB;

/* All of it is one allocation. No tensor has `data`. */
struct layout {
    gpusum_tensor *tensors;
    size_t count;
    const uint32_t *order; /* the tensors' indices, by offset */
    const char *metadata;  /* or NULL */
    uint64_t bytes;        /* of all the tensors */
    char *encoded;
    size_t encoded_size;
};

/* These two accept any values, and copy them. After a failure the layout is empty. */
gpusum_status layout_make(struct layout *layout, const gpusum_tensor *tensors, size_t count,
                          const char *metadata, gpusum_error *err);
gpusum_status layout_decode(struct layout *layout, const void *encoded, size_t size,
                            gpusum_error *err);

/* Leaves it empty. */
void layout_free(struct layout *layout);

/* The most memory that it takes, with its metadata once that is parsed. */
static inline size_t layout_footprint(const struct layout *layout)
{
    /* Metadata grows the most, 24-fold, when it has many short keys. */
    size_t parsed = layout->metadata ? 24 * strlen(layout->metadata) : 0;
    return layout->encoded_size + layout->count * (sizeof *layout->tensors + 8) + parsed;
}

/* Fails if the layout is over LAYOUT_LIMIT. */
gpusum_status layout_check_size(size_t encoded_size, gpusum_error *err);

/* The place in `order` of the tensor that holds byte `offset`. */
size_t layout_place_of(const struct layout *layout, uint64_t offset);

/* Sets a tensor's `bytes` from its type, form and shape. */
void layout_measure(gpusum_tensor *tensor);

/* A complex element has two. */
static inline uint64_t layout_scalars(const gpusum_tensor *tensor)
{
    return tensor->bytes / type_size(tensor->type);
}

#endif
