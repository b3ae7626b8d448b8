/* Which lanes are at work, and which to wake for more. It is under the scheduler's lock. */
#ifndef CLIENT_SCHEDULE_LANE_POOL_H
#define CLIENT_SCHEDULE_LANE_POOL_H

#include "client/lib/schedule/lane.h"

struct lane_pool {
    struct lane *lanes; /* lane i is for endpoint i % endpoints */
    unsigned count, endpoints;
    unsigned called; /* ready lanes that are CALLED */
    unsigned turn;   /* the endpoint that gets the next small job */
};

/* Lanes to wake once the lock is released, so that they do not wake into it. */
struct wake_list {
    unsigned count;
    int fds[MAX_LANES_IN_ALL];
};

/* lane_pool_close is needed even after a failure. */
gpusum_status lane_pool_open(struct lane_pool *pool, const struct settings *settings,
                             struct scheduler *scheduler, gpusum_error *err);
void lane_pool_close(struct lane_pool *pool);

void lane_pool_assign(struct lane_pool *pool, struct lane *lane, enum lane_duty duty, bool ready);

void lane_pool_call_one(struct lane_pool *pool, struct lane *lane, struct wake_list *wake);

/* Calls up to `wanted` more lanes, ready ones first, and at most `useful[i]` to endpoint i. */
void lane_pool_call(struct lane_pool *pool, size_t wanted, size_t *useful, struct wake_list *wake);

/* Whether some ready lane to that endpoint is in shared memory. */
bool lane_pool_has_moved(const struct lane_pool *pool, unsigned endpoint);

/* Lends out a ready lane that is resting, or returns NULL. The endpoints take turns. One that has
 * no ready lane gets a call instead, so that a worker that returns is found. */
struct lane *lane_pool_lend(struct lane_pool *pool, struct wake_list *wake);

void wake_lanes(const struct wake_list *wake);

/* Has the lanes at work look again at what they wait for. It needs no lock. */
void lane_pool_wake_all(const struct lane_pool *pool);

#endif
