/* A push or a snapshot in a buffer on its total's device. */
#ifndef SERVICE_TOTALS_STAGED_H
#define SERVICE_TOTALS_STAGED_H

#include "service/totals/total.h"

/* Starts zeroed. */
struct staged {
    struct layout layout;
    uint32_t *matches; /* for each of its tensors, the index of the total's */
    struct buffer *buffer;

    /* Of a push. */
    char who[GPUSUM_MAX_NAME + 1]; /* or empty */
    double weight;
    json_t *metadata;

    /* Of a snapshot. */
    bool mean;
};

void staged_free(struct staged *staged, struct buffers *buffers);

/* Sets `matches`, if the layout has just the names and shapes of an arranged total. */
gpusum_status staged_match(struct staged *staged, const struct total *total, gpusum_error *err);

/* Runs a pass over all the tensors that have sums. It fills in the pass's sums and spans, and sets
 * `*first_bad` to SUM_IN_RANGE or to the index of a sum. */
gpusum_status staged_run(const struct staged *staged, const struct total *total, struct pass *pass,
                         uint64_t *first_bad, gpusum_error *err);

#endif
