/* What became of each sender's last push to a total, so that a push that is sent again counts once.
 *
 * A sender has one push at a time, and numbers them in order. So one receipt for each sender is
 * enough, however many pushes it makes. Past MOST_RECEIPTS in all totals the oldest is forgotten,
 * and its total notes how old that was: of a push from before then, it can no longer tell. */
#ifndef SERVICE_TOTALS_RECEIPTS_H
#define SERVICE_TOTALS_RECEIPTS_H

#include "common/list.h"
#include "service/observe/stats.h"

enum { MOST_RECEIPTS = 1 << 17 };

/* Those of all totals. */
struct all_receipts {
    struct totals_stats *stats;
    struct link by_age;
    size_t count;
};

/* Those of one total. Times are on the wall clock, since they outlast the process. */
struct receipts {
    struct all_receipts *all;
    void *by_sender;
    struct link list;   /* the oldest first */
    nanos forgotten_at; /* of the newest that is gone, or 0 */
};

struct receipt {
    uint64_t sender; /* first, as the key in the tree */
    uint64_t sequence;
    nanos time;
    gpusum_error *refusal; /* NULL if the push counted */

    struct receipts *receipts;
    struct link in_total, in_all;
};

void receipts_init(struct receipts *receipts, struct all_receipts *all);
void receipts_free(struct receipts *receipts);

const struct receipt *receipts_find(const struct receipts *receipts, uint64_t sender);

/* Notes that a push has counted, in place of the sender's last. NULL if out of memory. */
struct receipt *receipts_note(struct receipts *receipts, uint64_t sender, uint64_t sequence,
                              nanos time);

/* Notes that it was refused after all. */
void receipt_refuse(struct receipt *receipt, const gpusum_error *refusal);

#endif
