#include "client/lib/schedule/lifecycle.h"

#include <stdlib.h>

static const gpusum_error withdrawn = {GPUSUM_WITHDRAWN, .message = "the job was withdrawn"};

static nanos job_deadline(const struct scheduler *scheduler, const struct job *job)
{
    return scheduler_is_withdrawn(scheduler, job) ? 0
                                                  : timeout_of_job(&scheduler->timeout, job->since);
}

nanos scheduler_deadline(const struct scheduler *scheduler, const struct chunk *chunk)
{
    return job_deadline(scheduler, chunk->jobs[0]);
}

static void expect_expiry(struct scheduler *scheduler, nanos deadline)
{
    if (deadline < scheduler->next_expiry)
        scheduler->next_expiry = deadline;
}

static void enter_backlog(struct scheduler *scheduler, struct job *job, bool urgent)
{
    backlog_add(&scheduler->backlog, job, urgent);
    expect_expiry(scheduler, job_deadline(scheduler, job));
}

static void complete_if_done(struct scheduler *scheduler, struct job *job)
{
    if (job->chunks || job->issued < job->count)
        return;
    while (job_push(job) && !scheduler->closing && push_advance(job)) {
        if (!scheduler_is_withdrawn(scheduler, job)) {
            enter_backlog(scheduler, job, true);
            return;
        }
        job_fail(job, &withdrawn);
    }
    job_warn_of_unsafe_output(job);
    job_release(job);
    if (job->caller) {
        job->done = true;
        pthread_cond_signal(job->caller);
        return;
    }
    struct link done;
    list_init(&done);
    list_append(&done, &job->link);
    completions_add(scheduler->completions, &done);
}

void lifecycle_complete_pack(struct scheduler *scheduler, struct chunk *pack)
{
    struct link done;
    list_init(&done);
    for (size_t i = 0; i < pack->job_count; i++) {
        job_release(pack->jobs[i]);
        list_append(&done, &pack->jobs[i]->link);
    }
    completions_add(scheduler->completions, &done);
    free(pack);
}

void lifecycle_fail_job(struct scheduler *scheduler, struct job *job, const gpusum_error *cause)
{
    job_fail(job, scheduler_is_withdrawn(scheduler, job) ? &withdrawn : cause);
    backlog_withdraw(&scheduler->backlog, job);
    complete_if_done(scheduler, job);
}

void lifecycle_end_chunk(struct scheduler *scheduler, struct chunk *chunk,
                         const gpusum_error *cause)
{
    chunk->jobs[0]->chunks--;
    if (cause)
        lifecycle_fail_job(scheduler, chunk->jobs[0], cause);
    else
        complete_if_done(scheduler, chunk->jobs[0]);
    free(chunk);
}

void lifecycle_fail_backlog(struct scheduler *scheduler, nanos due, const gpusum_error *cause)
{
    scheduler->next_expiry = NEVER;
    LIST_EACH (struct chunk, chunk, &scheduler->backlog.parked, link) {
        if (scheduler_deadline(scheduler, chunk) > due) {
            expect_expiry(scheduler, scheduler_deadline(scheduler, chunk));
            continue;
        }
        list_remove(&chunk->link);
        lifecycle_end_chunk(scheduler, chunk, chunk_is_moot(chunk) ? nullptr : cause);
    }
    LIST_EACH (struct job, job, &scheduler->backlog.jobs, link) {
        if (job_deadline(scheduler, job) > due)
            expect_expiry(scheduler, job_deadline(scheduler, job));
        else
            lifecycle_fail_job(scheduler, job, cause);
    }
}

void lifecycle_fail_withdrawn(struct scheduler *scheduler)
{
    lifecycle_fail_backlog(scheduler, 0, &withdrawn);
}

void lifecycle_add_job(struct scheduler *scheduler, struct job *job, bool urgent)
{
    if (job->count)
        enter_backlog(scheduler, job, urgent);
    if (scheduler_is_withdrawn(scheduler, job))
        lifecycle_fail_job(scheduler, job, &withdrawn);
    else
        complete_if_done(scheduler, job);
}

void lifecycle_unpack(struct scheduler *scheduler, struct chunk *pack, bool packable)
{
    for (size_t i = pack->job_count; i--;) {
        pack->jobs[i]->packable = packable;
        lifecycle_add_job(scheduler, pack->jobs[i], true);
    }
    free(pack);
}

/* A pack goes back as its jobs, since the next one may have to be smaller. */
void lifecycle_park(struct scheduler *scheduler, struct chunk *chunk)
{
    if (chunk_is_pack(chunk)) {
        lifecycle_unpack(scheduler, chunk, true);
    } else if (chunk_is_moot(chunk)) {
        lifecycle_end_chunk(scheduler, chunk, nullptr);
    } else if (scheduler_is_withdrawn(scheduler, chunk->jobs[0])) {
        lifecycle_end_chunk(scheduler, chunk, &withdrawn);
    } else {
        backlog_park(&scheduler->backlog, chunk);
        expect_expiry(scheduler, scheduler_deadline(scheduler, chunk));
    }
}
