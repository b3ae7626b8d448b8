#include "client/lib/schedule/dispatcher.h"

#include <sys/eventfd.h>

#include "client/lib/interruption.h"
#include "client/lib/scratch.h"
#include "common/error.h"

gpusum_status dispatcher_open(struct dispatcher *dispatcher, const struct settings *settings,
                              struct blocks *blocks, struct completions *completions,
                              gpusum_error *err)
{
    struct scheduler *scheduler = &dispatcher->scheduler;
    if (wake_fd_open(&dispatcher->stop_fd, err) ||
        scheduler_open(scheduler, settings, completions, err))
        return GPUSUM_SYSTEM;
    threads_prepare();
    for (; dispatcher->lanes_started < settings->lanes; dispatcher->lanes_started++)
        if (lane_start(&scheduler->pool.lanes[dispatcher->lanes_started], blocks,
                       dispatcher->stop_fd, err))
            return GPUSUM_SYSTEM;
    return GPUSUM_OK;
}

void dispatcher_close(struct dispatcher *dispatcher)
{
    struct scheduler *scheduler = &dispatcher->scheduler;
    if (!scheduler->settings)
        return;
    scheduler->closing = true;
    eventfd_write(dispatcher->stop_fd, 1);
    for (unsigned i = 0; i < dispatcher->lanes_started; i++)
        lane_join(&scheduler->pool.lanes[i]);
    scheduler_close(scheduler);
    close(dispatcher->stop_fd);
}

void dispatcher_run(struct dispatcher *dispatcher, struct job *job)
{
    pthread_cond_t done = PTHREAD_COND_INITIALIZER;
    job->caller = &done;
    bool may_lend = !interruption_wanted(dispatcher->scheduler.settings);
    struct lane *lane = scheduler_post(&dispatcher->scheduler, job, may_lend);
    if (lane)
        lane_drive(lane, job);
    scheduler_await(&dispatcher->scheduler, job);
    pthread_cond_destroy(&done);
}

static gpusum_status run_to_outcome(void *dispatcher, struct job *job, gpusum_error *err)
{
    dispatcher_run(dispatcher, job);
    return job_outcome(job, err);
}

gpusum_status dispatcher_finish(struct dispatcher *dispatcher, struct blocks *blocks,
                                struct job *job, gpusum_error *err)
{
    return scratch_run(blocks, job, run_to_outcome, dispatcher, err);
}
