/* Pulling a total: the worker takes a snapshot, and its bytes are fetched from there. */
#ifndef CLIENT_SNAPSHOT_H
#define CLIENT_SNAPSHOT_H

#include "client/lib/total.h"

gpusum_status snapshot_take(gpusum_snapshot **snapshot, const struct total *total,
                            const gpusum_pull *how, gpusum_error *err);

/* Any number of threads may read. */
gpusum_status snapshot_read(gpusum_snapshot *snapshot, uint64_t offset, void *to, size_t bytes,
                            const gpusum_gpu *gpu, gpusum_error *err);

void snapshot_free(gpusum_snapshot *snapshot);

#endif
