#include "service/operations/work.h"

#include "common/error.h"

static void finish(struct work *work)
{
    const struct task *task = &work->task;
    gpusum_error err;
    bool failed =
        task->first_bad != SUM_IN_RANGE && sum_range_error(&task->spec, task->first_bad, &err);
    work->done(work, failed ? &err : nullptr);
}

/* Whoever takes it off the list ends it. */
static void finish_queued(struct task *task)
{
    struct work *work = CONTAINER_OF(task, struct work, task);
    struct operations *operations = work->operations;
    pthread_mutex_lock(&operations->lock);
    bool ours = !operations->abandoned;
    if (ours)
        list_remove(&work->link);
    pthread_mutex_unlock(&operations->lock);
    if (ours)
        finish(work);
}

static bool enqueue(struct work *work, struct task_list *list)
{
    struct operations *operations = work->operations;
    work->task.finished = finish_queued;
    pthread_mutex_lock(&operations->lock);
    bool taken = !operations->abandoned;
    if (taken) {
        list_append(&operations->queued_work, &work->link);
        queue_push(operations->engine->queue, list, &work->task);
    }
    pthread_mutex_unlock(&operations->lock);
    return taken;
}

void work_start(struct work *work, struct task_list *list)
{
    static const gpusum_error stopping = {GPUSUM_DRAINING,
                                          .message = "the worker is stopping; try another"};
    struct engine *engine = work->operations->engine;
    if (task_uses_gpu_memory(&work->task)) /* totals and GPU blocks are all on the first */
        work->task.device = &engine->devices.items[0];
    if (engine_run_if_small(engine, &work->task))
        finish(work);
    else if (!enqueue(work, list))
        work->done(work, &stopping);
}

bool work_abandon(struct operations *operations, const char *why)
{
    pthread_mutex_lock(&operations->lock);
    bool any = !operations->abandoned && !list_empty(&operations->queued_work);
    operations->abandoned = true;
    pthread_mutex_unlock(&operations->lock);
    if (!any)
        return false;
    gpusum_error err;
    error_set(&err, GPUSUM_DEVICE, "%s", why);
    queue_fail(operations->engine->queue, &err); /* so that it starts no more pieces */
    LIST_EACH (struct work, work, &operations->queued_work, link)
        work->done(work, &err);
    return true;
}
