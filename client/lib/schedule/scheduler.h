/* Where callers and lanes meet: callers add jobs, and lanes take chunks and bring back outcomes.
 *
 * Every job completes exactly once, and only here: when all of it has been issued or withdrawn, and
 * its last chunk is settled. A lane settles or parks a chunk only once neither its transport nor a
 * worker can touch the chunk's memory. Any thread may call these; only scheduler_await waits. */
#ifndef CLIENT_SCHEDULE_SCHEDULER_H
#define CLIENT_SCHEDULE_SCHEDULER_H

#include "client/lib/schedule/backlog.h"
#include "client/lib/schedule/completions.h"
#include "client/lib/schedule/health.h"
#include "client/lib/schedule/lane_pool.h"
#include "client/lib/schedule/timeout.h"

struct scheduler {
    const struct settings *settings;
    struct completions *completions; /* NULL if nothing is ever submitted */
    struct timeout timeout;
    pthread_mutex_t dialling; /* see dealer_open */
    atomic_bool closing;
    atomic_bool any_moved;      /* some lane has moved to shared memory, ever */
    _Atomic nanos withdrawn_at; /* the jobs that were submitted before this are withdrawn */
    _Atomic nanos next_expiry;  /* nothing in the backlog times out before this */

    pthread_mutex_t lock;
    struct backlog backlog;
    struct lane_pool pool;
    struct window windows[MAX_ENDPOINTS];
    size_t load_in_flight; /* of all lanes */
    struct health health;
};

/* scheduler_close is needed even after a failure. */
gpusum_status scheduler_open(struct scheduler *scheduler, const struct settings *settings,
                             struct completions *completions, gpusum_error *err);

/* No lane may have a chunk. Ends all jobs. */
void scheduler_close(struct scheduler *scheduler);

/* For callers. */

/* Takes a list of `count` jobs, unless it fails. */
gpusum_status scheduler_submit(struct scheduler *scheduler, struct link *jobs, size_t count,
                               gpusum_error *err);

/* Adds a job that has a `caller`. If it returns a lane, the caller is to drive that lane. */
struct lane *scheduler_post(struct scheduler *scheduler, struct job *job, bool may_lend);
void scheduler_await(struct scheduler *scheduler, struct job *job);

/* Gives up a job that has a `caller`, or with NULL all that have been submitted. No more of it is
 * sent, and the lanes wait only briefly for its chunks in flight. */
void scheduler_withdraw(struct scheduler *scheduler, struct job *job);

/* For lanes. */

static inline bool scheduler_is_withdrawn(const struct scheduler *scheduler, const struct job *job)
{
    return job->caller ? job->withdrawn : job->since < scheduler->withdrawn_at;
}

/* The next chunk, of `only` unless that is NULL; or NULL. */
struct chunk *scheduler_take(struct scheduler *scheduler, struct lane *lane, struct job *only);

/* One sending of a chunk, and what became of it. */
struct attempt {
    struct lane *lane;
    enum chunk_fate fate;
    const struct wire_reply *reply; /* or NULL */
};

/* Frees a chunk, with its outcome. For GPUSUM_RANGE only the element counts, from the chunk's
 * start. `text` is an info's answer from malloc, or NULL. */
void scheduler_settle(struct scheduler *scheduler, struct chunk *chunk, struct attempt attempt,
                      const gpusum_error *outcome, char *text);

/* Takes a chunk back, to be sent again. */
void scheduler_park(struct scheduler *scheduler, struct chunk *chunk, struct attempt attempt);

/* Notes the answer to a lane's greeting, which took `latency`. */
void scheduler_greeted(struct scheduler *scheduler, struct lane *lane,
                       const struct wire_reply *reply, nanos latency);

/* Counts bytes on a lane's connection as progress, unless its chunks keep being refused or lost. */
void scheduler_bytes_moved(struct scheduler *scheduler, struct lane *lane);

/* Calls another lane in place of one that has to connect before it can take work. */
void scheduler_stand_down(struct scheduler *scheduler, struct lane *lane);

/* Notes how a lane's endpoint fares. If it fails, others are called; if all deny access or talk
 * nonsense, the backlog fails at once. */
void scheduler_report(struct scheduler *scheduler, struct lane *lane, const gpusum_error *trouble);

/* When a chunk's jobs time out, unless there is progress first; 0 if they are withdrawn. */
nanos scheduler_deadline(const struct scheduler *scheduler, const struct chunk *chunk);

/* Fails what has timed out in the backlog, and returns when to call again. */
nanos scheduler_expire(struct scheduler *scheduler, nanos now);

/* Sends a lane that waits for nothing to rest. That is refused while there is a backlog, so some
 * thread is always there to send it or to time it out, unless other lanes fill the window. */
bool scheduler_rest(struct scheduler *scheduler, struct lane *lane);

/* Takes back a borrowed lane. Its own thread sees to whatever it still has in flight. */
void scheduler_hand_back(struct scheduler *scheduler, struct lane *lane);

#endif
