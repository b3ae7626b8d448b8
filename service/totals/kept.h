/* A total's tensors that are kept rather than summed: a model's integers, and bools. They are in
 * the worker's own memory, where model/ compares each push with them. */
#ifndef SERVICE_TOTALS_KEPT_H
#define SERVICE_TOTALS_KEPT_H

#include "service/totals/staged.h"

/* What a push will do to one of the total's tensors. */
struct kept_change {
    bool replaces; /* the total has had only zeros, or nothing */
    struct counter counter;
};

/* Fills a zeroed change for each of the push's tensors, and changes nothing. `fold` is the pass
 * that will add the rest of the push. */
gpusum_status kept_check(const struct total *total, const struct staged *push,
                         const struct pass *fold, struct kept_change *changes, gpusum_error *err);

gpusum_status kept_apply(struct total *total, const struct staged *push,
                         const struct kept_change *changes, gpusum_error *err);

/* Writes them into a snapshot. `round` is the pass that gives the rest of it. */
gpusum_status kept_write(const struct total *total, const struct staged *snapshot,
                         const struct pass *round, gpusum_error *err);

#endif
