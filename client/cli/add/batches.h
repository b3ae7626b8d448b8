/* Computes a slab of a sum of any number of frames, with the bits of one long sum. */
#ifndef CLIENT_CLI_ADD_BATCHES_H
#define CLIENT_CLI_ADD_BATCHES_H

#include "client/cli/add/slab.h"

/* A batch has room for at least this many frames, so that carrying the partial sum costs little. */
enum { BATCH_LEAST_FRAMES = 64 };

/* Short frames make longer batches, of up to this size. */
constexpr size_t BATCH_BYTES = MIB;

/* As slab_room and slab_compute, for a plan that is `in_batches`. */
size_t batches_room(const struct plan *plan, size_t count);
gpusum_status batches_compute(const struct slab *slab, const struct backend *backend,
                              gpusum_error *err);

#endif
