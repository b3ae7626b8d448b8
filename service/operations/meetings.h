/* Where the ranks' parts of one chunk of an all-reduce wait for each other. The worker knows no
 * more of a group than its meetings, so it can restart between any two. Any thread may call these.
 *
 *   OPEN     parts come. One whose wait is over is told who is missing, and its rank sends it again
 *            -> SUMMING once every rank has a part in it that it has not abandoned
 *   SUMMING  whoever brought the last part has them summed
 *            -> KEPT if some rank could lose its reply; or else it is gone
 *   KEPT     such a rank that asks again gets the result. The others could not send their operands
 *            again, as those have been overwritten
 *
 * A meeting that is kept, or open with no part in it, is idle. It is forgotten once its group has
 * summed a chunk of a later step, after a minute, or for want of room. */
#ifndef SERVICE_OPERATIONS_MEETINGS_H
#define SERVICE_OPERATIONS_MEETINGS_H

#include "common/list.h"
#include "service/observe/stats.h"
#include "service/operations/request.h"

struct meetings {
    struct stats *stats;
    int wake_fd; /* readable when meetings_expire is due sooner than it last said */

    pthread_mutex_t lock;
    void *busy_by_key, *idle_by_key;
    struct link waiting; /* parts */
    struct link idle;    /* meetings, the oldest first */
    nanos due;
};

struct meeting;

/* One rank's request. Its owner extends it. */
struct part {
    struct wire_part wire;
    uint64_t count;
    struct sum_spec spec;
    const struct request *request;
    void *result; /* where it wants that; NULL on a GPU, where a kept one cannot go */
    size_t result_bytes;

    /* Called once unless the part is in a meeting that is summed, on any thread and under no lock.
     * `failure` is NULL if `result` has been filled. */
    void (*answer)(struct part *part, const gpusum_error *failure);

    /* These are the meetings'. */
    struct meeting *meeting;
    struct link in_meeting, in_waiting;
    nanos deadline;
};

gpusum_status meetings_open(struct meetings *meetings, struct stats *stats, gpusum_error *err);
void meetings_close(struct meetings *meetings);

/* Takes a part. If that was the last one missing, it moves them all to `complete` and returns their
 * meeting, which the caller must then end. */
struct meeting *meetings_add(struct meetings *meetings, struct part *part, struct link *complete);

/* `result` is NULL, or one to keep for `parts`. Call it before they are answered. */
void meetings_end(struct meetings *meetings, struct meeting *meeting, struct link *parts,
                  struct shared_bytes *result);

/* Answers the parts whose wait is over by `now`, and returns when to call again. NEVER is for a
 * worker that is stopping. */
nanos meetings_expire(struct meetings *meetings, nanos now);

static inline bool part_is_abandoned(const struct part *part)
{
    return part->request->ops->is_abandoned(part->request);
}

/* Whether two parts ask for the same sum. */
bool parts_agree(const struct part *a, const struct part *b);

#endif
