#include "service/operations/totals/thread.h"

#include "common/random.h"
#include "service/operations/totals/transfer.h"

/* How often it looks for silent clients and unwanted spares, while there may be any. */
constexpr nanos SWEEP = 100 * MILLISECOND;

static const gpusum_error stopping = {GPUSUM_DRAINING, .message = "the worker is stopping"};

void totals_thread_post(struct totals_thread *thread, struct total_call *call)
{
    pthread_mutex_lock(&thread->lock);
    bool taken = !thread->stopping;
    if (taken) {
        list_append(&thread->inbox, &call->link);
        thread->has_posted = true;
        pthread_cond_signal(&thread->wake);
    }
    pthread_mutex_unlock(&thread->lock);
    if (!taken)
        call_refuse(call, &stopping);
}

static void park(struct totals_thread *thread, struct total_call *call)
{
    struct link *before = &thread->waiting;
    while (before->prev != &thread->waiting &&
           CONTAINER_OF(before->prev, struct total_call, link)->born > call->born)
        before = before->prev;
    list_append(before, &call->link);
    thread->due = MIN(thread->due, call->deadline);
    thread->totals.commons.stats->waiting++;
}

static void try_call(struct totals_thread *thread, struct total_call *call)
{
    static call_server *const servers[] = {
        [WIRE_CREATE] = serve_create, [WIRE_FIND] = serve_find,   [WIRE_DROP] = serve_drop,
        [WIRE_PUSH] = serve_push,     [WIRE_BEGIN] = serve_begin, [WIRE_WRITE] = serve_write,
        [WIRE_COMMIT] = serve_commit, [WIRE_PULL] = serve_pull,   [WIRE_READ] = serve_read,
        [WIRE_END] = serve_end,
    };
    call_server *serve = servers[call->operation];
    if (call->transfer)
        serve = call->operation == WIRE_READ ? pull_copied : push_copied;
    gpusum_error err;
    gpusum_status status = serve(call, &err);
    if (status == GPUSUM_WAITING)
        park(thread, call);
    else if (status)
        call_refuse(call, status == GPUSUM_DEVICE ? &stopping : &err);
}

/* Calls that only move bytes are served at once, since they touch no total's sums. */
static void take_posted(struct totals_thread *thread)
{
    struct link posted;
    list_init(&posted);
    if (!thread->has_posted)
        return;
    pthread_mutex_lock(&thread->lock);
    list_splice(&posted, &thread->inbox);
    thread->has_posted = false;
    pthread_mutex_unlock(&thread->lock);
    LIST_EACH (struct total_call, call, &posted, link) {
        list_remove(&call->link);
        if (call->transfer || call->operation == WIRE_WRITE || call->operation == WIRE_READ)
            try_call(thread, call);
        else
            list_append(&thread->to_try, &call->link);
    }
}

/* Returns the first deadline of those that are left. */
static nanos refuse_overdue(struct totals_thread *thread, struct link *calls, nanos now)
{
    nanos due = NEVER;
    LIST_EACH (struct total_call, call, calls, link) {
        if (call->deadline > now) {
            due = MIN(due, call->deadline);
            continue;
        }
        list_remove(&call->link);
        thread->totals.commons.stats->waiting -= calls == &thread->waiting;
        thread->changed |= call == thread->short_of_room;
        call_refuse_waiting(call);
    }
    return due;
}

/* Clients must hear from a worker that is at a long fold, or they would give up on it. */
static void meanwhile(void *context)
{
    struct totals_thread *thread = context;
    take_posted(thread);
    nanos now = clock_now();
    if (now - thread->looked_up_at < SWEEP)
        return;
    thread->looked_up_at = now;
    refuse_overdue(thread, &thread->to_try, now);
    thread->due = refuse_overdue(thread, &thread->waiting, now);
}

static void run_ready(struct totals_thread *thread)
{
    while (!list_empty(&thread->ready)) {
        struct transfer *transfer = LIST_FIRST(&thread->ready, struct transfer, in_ready);
        thread->looked_up_at = clock_now();
        gpusum_error err;
        if (transfer->is_pull ? pull_round(transfer, &err) : push_fold(transfer, &err))
            thread->failed = true;
    }
}

/* They go before the calls that have not been tried yet. */
static void try_waiting_again(struct totals_thread *thread)
{
    list_splice(&thread->waiting, &thread->to_try);
    list_splice(&thread->to_try, &thread->waiting);
    thread->totals.commons.stats->waiting = 0;
    thread->changed = false;
    thread->short_of_room = nullptr;
    thread->due = NEVER;
}

static void keep_time(struct totals_thread *thread)
{
    nanos now = clock_now();
    if (now >= thread->due)
        thread->due = refuse_overdue(thread, &thread->waiting, now);
    if (now >= thread->sweep_at) {
        LIST_EACH (struct total, total, &thread->totals.list, link)
            transfers_sweep(total, now);
        buffers_trim(&thread->totals.commons.buffers, now);
        thread->sweep_at = now + SWEEP;
    }
}

static bool has_news(const void *arg)
{
    const struct totals_thread *thread = arg;
    return thread->has_posted || thread->stopping;
}

static void await_news(struct totals_thread *thread)
{
    const struct buffers *buffers = &thread->totals.commons.buffers;
    bool sweeps = buffers->passing || !list_empty(&buffers->spares);
    nanos until = MIN(thread->due, sweeps ? thread->sweep_at : NEVER);
    if (spin_until(&thread->spinner, has_news, thread))
        return;
    pthread_mutex_lock(&thread->lock);
    while (!has_news(thread) && cond_wait_until(&thread->wake, &thread->lock, until))
        ;
    pthread_mutex_unlock(&thread->lock);
    spin_woke(&thread->spinner);
}

/* After a GPU has failed, the main thread is about to stop this one. */
static void serve(struct totals_thread *thread)
{
    while (!thread->stopping && !thread->failed) {
        take_posted(thread);
        run_ready(thread);
        if (thread->failed)
            return;
        if (thread->changed)
            try_waiting_again(thread);
        keep_time(thread);
        if (!list_empty(&thread->to_try)) {
            struct total_call *call = LIST_FIRST(&thread->to_try, struct total_call, link);
            list_remove(&call->link);
            try_call(thread, call);
        } else if (!thread->changed) {
            await_news(thread);
        }
    }
}

/* A push that has counted is turned away too. Its receipt is saved, and answers it next time. */
static void refuse_all(struct totals_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    thread->stopping = true;
    list_splice(&thread->to_try, &thread->inbox);
    pthread_mutex_unlock(&thread->lock);
    try_waiting_again(thread);
    LIST_EACH (struct total_call, call, &thread->to_try, link)
        call_refuse(call, &stopping);
    list_init(&thread->to_try);
}

static void *run(void *thread)
{
    serve(thread);
    refuse_all(thread);
    return nullptr;
}

gpusum_status totals_thread_open(struct totals_thread *thread, struct operations *operations,
                                 gpusum_error *err)
{
    *thread = (struct totals_thread){operations, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                     .wake = PTHREAD_COND_INITIALIZER, .due = NEVER};
    struct link *const lists[] = {&thread->inbox, &thread->to_try, &thread->waiting, &thread->ready,
                                  &thread->ended};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    task_list_init(&thread->long_copies);
    if (totals_open(&thread->totals, operations->config, operations->engine,
                    &operations->stats->totals, err))
        return err->status;
    return random_fill(&thread->worker, sizeof thread->worker, err);
}

gpusum_status totals_thread_start(struct totals_thread *thread, gpusum_error *err)
{
    if (totals_take_over(&thread->totals, err))
        return err->status;
    thread->totals.commons.meanwhile = meanwhile;
    thread->totals.commons.context = thread;
    thread->running = !thread_start(&thread->id, "totals", run, thread, err);
    return thread->running ? GPUSUM_OK : err->status;
}

bool totals_thread_stop(struct totals_thread *thread, nanos patience)
{
    if (!thread->running) {
        if (thread->operations)
            refuse_all(thread);
        return true;
    }
    pthread_mutex_lock(&thread->lock);
    thread->stopping = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&thread->lock);
    nanos until = patience == NEVER ? 0 : clock_wall() + patience;
    const struct timespec deadline = {until / SECOND, until % SECOND};
    thread->running = pthread_timedjoin_np(thread->id, nullptr, until ? &deadline : nullptr) != 0;
    return !thread->running;
}

void totals_thread_close(struct totals_thread *thread)
{
    if (!thread->operations)
        return;
    transfers_close(thread);
    totals_close(&thread->totals);
}
