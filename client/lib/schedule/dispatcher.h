/* A scheduler with its lanes running: all that it takes to get jobs to a list of endpoints. */
#ifndef CLIENT_SCHEDULE_DISPATCHER_H
#define CLIENT_SCHEDULE_DISPATCHER_H

#include "client/lib/schedule/scheduler.h"

/* Starts zeroed. */
struct dispatcher {
    struct scheduler scheduler;
    int stop_fd; /* readable once it is closing */
    unsigned lanes_started;
};

/* `settings`, `blocks` and any `completions` must outlast it. No lane connects, or uses `blocks`,
 * before the first job. dispatcher_close is needed even after a failure. */
gpusum_status dispatcher_open(struct dispatcher *dispatcher, const struct settings *settings,
                              struct blocks *blocks, struct completions *completions,
                              gpusum_error *err);

/* Abandons unfinished jobs. */
void dispatcher_close(struct dispatcher *dispatcher);

/* Blocks until the job has its outcome. */
void dispatcher_run(struct dispatcher *dispatcher, struct job *job);

/* Runs a job on a caller's arrays, wherever they are, frees it, and gives its outcome. */
gpusum_status dispatcher_finish(struct dispatcher *dispatcher, struct blocks *blocks,
                                struct job *job, gpusum_error *err);

#endif
