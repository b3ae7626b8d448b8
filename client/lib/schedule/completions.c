#include "client/lib/schedule/completions.h"

#include <sys/eventfd.h>

#include "common/error.h"

gpusum_status completions_open(struct completions *completions, gpusum_error *err)
{
    *completions = (struct completions){
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .collectable = PTHREAD_COND_INITIALIZER,
    };
    list_init(&completions->done);
    return wake_fd_open(&completions->fd, err);
}

void completions_close(struct completions *completions)
{
    jobs_free(&completions->done);
    close_if_open(completions->fd);
    pthread_cond_destroy(&completions->collectable);
    pthread_mutex_destroy(&completions->lock);
}

gpusum_status completions_expect(struct completions *completions, size_t count, gpusum_error *err)
{
    pthread_mutex_lock(&completions->lock);
    bool fits = count <= GPUSUM_MAX_JOBS - completions->expected;
    completions->expected += fits ? count : 0;
    pthread_mutex_unlock(&completions->lock);
    return fits ? GPUSUM_OK
                : FAIL(err, GPUSUM_LIMIT, "more than %d jobs would be waiting; collect some first",
                       GPUSUM_MAX_JOBS);
}

void completions_add(struct completions *completions, struct link *jobs)
{
    pthread_mutex_lock(&completions->lock);
    if (list_empty(&completions->done) && !list_empty(jobs)) {
        eventfd_write(completions->fd, 1);
        pthread_cond_broadcast(&completions->collectable);
    }
    list_splice(&completions->done, jobs);
    pthread_mutex_unlock(&completions->lock);
}

size_t completions_collect(struct completions *completions, gpusum_completion *reports,
                           size_t capacity, nanos deadline)
{
    struct link taken;
    list_init(&taken);
    size_t count = 0;
    pthread_mutex_lock(&completions->lock);
    while (list_empty(&completions->done) && completions->expected &&
           cond_wait_until(&completions->collectable, &completions->lock, deadline))
        ;
    for (; count < capacity && !list_empty(&completions->done); count++) {
        struct link *first = completions->done.next;
        job_prefetch_later(CONTAINER_OF(first, struct job, link));
        list_remove(first);
        list_append(&taken, first);
    }
    completions->expected -= count;
    if (count && list_empty(&completions->done))
        eventfd_read(completions->fd, &(eventfd_t){0});
    pthread_mutex_unlock(&completions->lock);

    LIST_EACH (struct job, job, &taken, link) {
        reports->tag = job->tag;
        job_outcome(job, &reports++->error);
        job_free(job);
    }
    return count;
}
