/* The memory of totals, within totals.memory. One thread at a time uses it.
 *
 * A total's own buffers last as long as it does. Those of pushes and pulls come and go, so whoever
 * finds no room for one can wait. Getting a buffer from a device is slow, and so one that is given
 * back is kept as a spare for a few seconds. */
#ifndef SERVICE_TOTALS_BUFFERS_H
#define SERVICE_TOTALS_BUFFERS_H

#include "service/config/config.h"
#include "service/engine/store.h"
#include "service/observe/stats.h"

struct buffer {
    struct store *store;
    char *data;
    size_t size;

    bool lasting;
    struct link link; /* in `spares` */
    nanos spare_since;
};

struct buffers {
    struct engine *engine;
    struct totals_stats *stats;
    nanos patience;
    struct store *stores[2]; /* on the CPU and the first GPU; NULL until needed */
    size_t lasting, passing; /* bytes in use; spares are neither */
    struct link spares;      /* the oldest first */
};

/* What a buffer for that many bytes takes. So snapshots with a few more names can share spares. */
static inline size_t buffer_size(size_t bytes)
{
    return roundup(MAX(bytes, 1), 4 * KIB);
}

/* Sets the limit. */
void buffers_init(struct buffers *buffers, const struct config *config, struct engine *engine,
                  struct totals_stats *stats);

/* Every buffer must have been given back. */
void buffers_close(struct buffers *buffers);

/* The store for sums of that many bytes. That is the first GPU's, unless there is no GPU or the
 * sums are so small that the CPU is quicker. */
gpusum_status buffers_store(struct buffers *buffers, size_t bytes, struct store **store,
                            gpusum_error *err);

/* GPUSUM_WAITING if there will be room once others have given theirs back, and GPUSUM_LIMIT if not.
 * The bytes may be anything. */
gpusum_status buffers_take(struct buffers *buffers, struct store *store, size_t size, bool lasting,
                           struct buffer **buffer, gpusum_error *err);

/* NULL is allowed. */
void buffers_give_back(struct buffers *buffers, struct buffer *buffer);

/* Frees the spares that have not been wanted for a while. */
void buffers_trim(struct buffers *buffers, nanos now);

#endif
