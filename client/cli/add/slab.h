/* A slab is a stretch of the result, with the same stretch of every operand. It may span many
 * tensors, all of one run and so under one rule. One thread owns it. */
#ifndef CLIENT_CLI_ADD_SLAB_H
#define CLIENT_CLI_ADD_SLAB_H

#include "client/cli/add/backend.h"
#include "client/cli/add/plan.h"
#include "protocol/sum.h"

/* A GPU takes operands in one copy if each starts at the next multiple of this. */
enum { SLAB_ALIGNMENT = 128 };

struct slab {
    const struct plan *plan;
    size_t tensor;       /* the first that it is part of */
    uint64_t offset;     /* in bytes, in the result's data */
    size_t count;        /* scalars */
    unsigned char *room; /* for the operands */
    void *out;
    void *expected; /* room for the local sum, or NULL not to verify */
};

/* The room for a slab of `count` scalars that starts in the result's tensor `index`. */
size_t slab_room(const struct plan *plan, size_t index, size_t count);

/* Reads the operands, and leaves the result in `out`. */
gpusum_status slab_compute(const struct slab *slab, const struct backend *backend,
                           gpusum_error *err);

/* Sums operands that have been read into `out`, and verifies that if `expected` is set. */
gpusum_status slab_sum(const struct slab *slab, const struct sum_spec *spec,
                       const void *const *operands, const struct backend *backend,
                       gpusum_error *err);

/* Where scalar `index` of the slab is in the result's data. */
uint64_t slab_offset_of(const struct slab *slab, uint64_t index);

#endif
