/* When jobs time out. Any thread may call these, with no lock.
 *
 * Time counts from a job's start or the client's last progress. It starts afresh if the process has
 * been suspended, as by Ctrl-Z, since no worker is to blame for that. Lanes at work tick often, so
 * a long gap between ticks gives a suspension away. */
#ifndef CLIENT_SCHEDULE_TIMEOUT_H
#define CLIENT_SCHEDULE_TIMEOUT_H

#include <stdatomic.h>

#include "common/host.h"
#include "common/util.h"

/* The waits for a withdrawn job's chunks. A lane first waits for their replies. It sends nothing
 * meanwhile, so a worker that is well answers those of other jobs too. Then the lane hangs up, and
 * waits for the worker to confirm that it no longer writes to the job's block. A worker confirms
 * only once the wait of a part is over, so a part in a block is given a shorter one than that. */
constexpr nanos WITHDRAWAL_GRACE = 100 * MILLISECOND;
constexpr nanos WITHDRAWAL_STOP = 600 * MILLISECOND;
constexpr nanos WITHDRAWAL_PART_WAIT = 400 * MILLISECOND;

struct timeout {
    nanos length;
    _Atomic nanos progress_at, resumed_at, ticked_at;
};

/* The longest that a lane at work may sleep. */
static inline nanos timeout_tick_length(const struct timeout *timeout)
{
    return timeout->length / 4;
}

/* Any longer gap was a suspension. */
static inline nanos timeout_longest_gap(const struct timeout *timeout)
{
    return MAX(2 * timeout_tick_length(timeout), 250 * MILLISECOND);
}

/* Returns the time. */
static inline nanos timeout_tick(struct timeout *timeout)
{
    nanos now = clock_now(), gap = now - timeout->ticked_at;
    if (gap > timeout_longest_gap(timeout))
        timeout->resumed_at = now;
    timeout->ticked_at = now;
    return now;
}

/* For a lane that has been unable to tick because it was waiting, until `deadline` at the latest.
 * The time up to then is not taken for a suspension. */
static inline void timeout_was_waiting(struct timeout *timeout, nanos deadline)
{
    nanos now = clock_now();
    if (now - timeout_longest_gap(timeout) > deadline)
        timeout->resumed_at = now;
    timeout->ticked_at = now;
}

/* When `length` will have passed since `start`, not counting suspension. */
static inline nanos timeout_after(const struct timeout *timeout, nanos start, nanos length)
{
    nanos resumed_at = timeout->resumed_at;
    return MAX(start, resumed_at) + length;
}

/* How long a worker is to hold a request that waits for others. Its answer says for whom, so that
 * has to come before the worker would count as silent, and before the job's `deadline`. */
static inline nanos timeout_wait_at_worker(const struct timeout *timeout, nanos deadline)
{
    nanos left = deadline - clock_now() - timeout->length / 16;
    return MAX(MIN(left, timeout->length / 4), 0);
}

/* Whether a part that has come back is not worth sending again. */
static inline bool timeout_is_near(const struct timeout *timeout, nanos deadline)
{
    return deadline - clock_now() < timeout->length / 8;
}

static inline nanos timeout_of_job(const struct timeout *timeout, nanos start)
{
    nanos progress_at = timeout->progress_at;
    return timeout_after(timeout, MAX(start, progress_at), timeout->length);
}

#endif
