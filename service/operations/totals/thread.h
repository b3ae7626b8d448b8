/* The one thread that serves all requests for totals, so that nothing about them needs a lock.
 *
 * Transports post each request to it as a call. It tries the call, which is then answered, starts a
 * copy on a device, or waits: for room, for pushes, or for a fold. Whenever something has changed
 * it tries the waiting calls again, the oldest first. One whose wait is over is told so, and its
 * client sends it again; its age keeps its place.
 *
 * Folding and rounding can take long. They are done between calls, and now and then the thread
 * breaks off to move the bytes of other transfers, and to answer the calls whose wait is over. */
#ifndef SERVICE_OPERATIONS_TOTALS_THREAD_H
#define SERVICE_OPERATIONS_TOTALS_THREAD_H

#include "common/spin.h"
#include "service/totals/totals.h"

struct operations;
struct total_call;

struct totals_thread {
    struct operations *operations;
    struct totals totals;
    uint64_t worker; /* see struct wire_facts */
    struct task_list long_copies;
    pthread_t id;
    bool running;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct link inbox; /* new calls, and those whose copies have ended */
    atomic_bool has_posted, stopping;

    /* The rest is the thread's own. */
    struct link to_try, waiting;            /* calls; the second is by age */
    struct link ready;                      /* transfers to fold or round */
    struct link ended;                      /* transfers that a device is still copying for */
    bool changed;                           /* so that a waiting call may now succeed */
    bool failed;                            /* a GPU has */
    const struct total_call *short_of_room; /* those behind it may not take any */
    nanos due;                              /* no waiting call's deadline is sooner */
    nanos sweep_at;
    nanos looked_up_at; /* from a long fold */
    struct spinner spinner;
};

/* Loads the saved totals. totals_thread_close is needed even after a failure. */
gpusum_status totals_thread_open(struct totals_thread *thread, struct operations *operations,
                                 gpusum_error *err);

gpusum_status totals_thread_start(struct totals_thread *thread, gpusum_error *err);

/* Lets it end its fold, and turns away all calls from then on. False if it has not ended within
 * `patience`, which may be NEVER. */
bool totals_thread_stop(struct totals_thread *thread, nanos patience);

/* No device may be copying for it. It may be zeroed. */
void totals_thread_close(struct totals_thread *thread);

/* Any thread may call it. It leads to the call's answer. */
void totals_thread_post(struct totals_thread *thread, struct total_call *call);

#endif
