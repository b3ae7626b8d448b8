/* A client's way to its totals. A total is on the one worker that its name hashes to, so with
 * several endpoints its jobs go through lanes of their own. Any thread may call these. */
#ifndef CLIENT_TOTAL_H
#define CLIENT_TOTAL_H

#include "client/lib/schedule/dispatcher.h"

struct totals {
    struct dispatcher *main; /* the client's */
    struct blocks *blocks;
    struct senders senders;

    pthread_mutex_t lock;
    /* These two are by the endpoint's place, as settings_for_one counts it. */
    struct total_lanes *by_place[MAX_ENDPOINTS]; /* NULL until needed */
    atomic_bool one_worker[MAX_ENDPOINTS];       /* has been found to be behind it */
};

/* One total that exists, or did. It does not change. */
struct total {
    struct dispatcher *dispatcher;
    struct push_target target;
};

void totals_init(struct totals *totals, struct dispatcher *main, struct blocks *blocks);

/* Abandons unfinished pushes. Call it after the main dispatcher has been closed, and before the
 * completions are. */
void totals_close(struct totals *totals);

/* Withdraws the submitted pushes that do not go through the main dispatcher. */
void totals_withdraw(struct totals *totals);

gpusum_status total_create(struct total *total, struct totals *totals, const char *name,
                           gpusum_error *err);
gpusum_status total_open(struct total *total, struct totals *totals, const char *name,
                         gpusum_error *err);
gpusum_status total_drop(struct totals *totals, const char *name, gpusum_error *err);

gpusum_status total_push(const struct total *total, const gpusum_push *push, gpusum_error *err);
gpusum_status total_submit(const struct total *total, const gpusum_push *pushes, size_t count,
                           gpusum_error *err);

/* Sends one request for a total, again for as long as it waits its turn. `spec` has a pull's
 * options, or is NULL. GPUSUM_WAITING means that a pull lacks pushes. */
gpusum_status total_ask(struct dispatcher *dispatcher, enum wire_operation operation,
                        const struct sum_spec *spec, struct total_request *request,
                        gpusum_error *err);

#endif
