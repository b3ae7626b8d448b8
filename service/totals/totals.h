/* All the totals of a worker, by name. One thread at a time uses them, apart from totals_json. */
#ifndef SERVICE_TOTALS_TOTALS_H
#define SERVICE_TOTALS_TOTALS_H

#include "service/totals/folder.h"

struct totals {
    struct total_commons commons;
    struct folder folder;
    void *by_name;
    pthread_mutex_t lock; /* held while the list changes */
    struct link list;     /* the oldest first */
    bool taken_over;      /* the saved files are gone, or going */
};

/* Loads the totals that the last worker on these endpoints has saved. totals_close is needed even
 * after a failure. */
gpusum_status totals_open(struct totals *totals, const struct config *config, struct engine *engine,
                          struct totals_stats *stats, gpusum_error *err);

/* Call it before any total changes. From then on they are lost unless totals_save is called. */
gpusum_status totals_take_over(struct totals *totals, gpusum_error *err);

/* Tries every total, and logs each that it loses. False if there was any. */
bool totals_save(struct totals *totals);

/* No total may have transfers. It may be zeroed. */
void totals_close(struct totals *totals);

/* Or NULL. */
struct total *totals_find(const struct totals *totals, const char *name);

/* For a name that no total has. */
gpusum_status totals_create(struct totals *totals, const char *name, uint64_t id,
                            struct total **total, gpusum_error *err);

/* It must have no transfers. */
void totals_drop(struct totals *totals, struct total *total);

/* The bytes that must stay free, so that each total can still be pushed to and pulled. */
size_t totals_largest_transfer(const struct totals *totals);

/* A list with the facts of each, for info. */
json_t *totals_json(struct totals *totals);

#endif
