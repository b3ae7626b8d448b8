#include "service/engine/queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"

/* Pieces are multiples of this many elements, so that they are aligned as well as their task. */
enum { PIECE_STEP = 256 };

struct queue {
    int wake_fd;
    struct timing *queued;

    pthread_mutex_t lock;
    struct link turns;   /* lists that have tasks; the first goes next */
    struct link threads; /* all of them */
    struct link idle;    /* threads asleep; the last has the warmest cache, and is woken first */
    size_t thread_count;
    uint64_t backlog; /* bytes not yet handed out */
    bool spinning;    /* one idle thread may spin, so that the next small task starts at once */
    bool watched;     /* queue_watch will be called again without a wake-up */
    bool worked;      /* since it was last called */
    gpusum_error failure;
};

gpusum_status queue_open(struct queue **opened, struct timing *queued, gpusum_error *err)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (wake_fd_open(&queue->wake_fd, err)) {
        free(queue);
        return GPUSUM_SYSTEM;
    }
    queue->queued = queued;
    queue->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    list_init(&queue->turns);
    list_init(&queue->threads);
    list_init(&queue->idle);
    *opened = queue;
    return GPUSUM_OK;
}

void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    close(queue->wake_fd);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

int queue_fd(const struct queue *queue)
{
    return queue->wake_fd;
}

void task_list_init(struct task_list *list)
{
    list_init(&list->turn);
    list_init(&list->tasks);
}

static bool can_run(const struct device_thread *thread, const struct task_list *list)
{
    const struct device *only = LIST_FIRST(&list->tasks, struct task, link)->device;
    return !only || only == thread->setup->device;
}

/* The first list whose next task the thread can run, or NULL. */
static struct task_list *next_turn(struct queue *queue, const struct device_thread *thread)
{
    LIST_EACH (struct task_list, list, &queue->turns, turn)
        if (can_run(thread, list))
            return list;
    return nullptr;
}

/* Whoever takes a piece wakes two more while work is left, so the pusher pays for one wake-up and
 * a large task still has every thread within a few. */
static void wake(struct queue *queue, unsigned count)
{
    struct link *at = queue->idle.prev;
    while (count && at != &queue->idle && !list_empty(&queue->turns)) {
        struct device_thread *thread = CONTAINER_OF(at, struct device_thread, idle);
        at = at->prev;
        if (!next_turn(queue, thread))
            continue;
        list_remove(&thread->idle);
        thread->woken = true;
        pthread_cond_signal(&thread->wake);
        count--;
    }
}

void queue_push(struct queue *queue, struct task_list *list, struct task *task)
{
    task->first_bad = SUM_IN_RANGE;
    task->issued = task->running = 0;
    task->queued_at = clock_now();

    pthread_mutex_lock(&queue->lock);
    if (list_empty(&list->tasks))
        list_append(&queue->turns, &list->turn);
    list_append(&list->tasks, &task->link);
    queue->backlog += task->count * task_element_bytes(task);
    wake(queue, 1);
    if (!queue->watched)
        eventfd_write(queue->wake_fd, 1);
    queue->watched = queue->worked = true;
    pthread_mutex_unlock(&queue->lock);
}

/* Pieces shrink as the backlog runs out, so that all threads finish together. A device that has the
 * queue to itself shrinks them later, as it has no other to wait for. A task that stays on a GPU
 * has no copies to overlap, so more pieces would only cost more launches. */
static uint64_t piece_length(const struct queue *queue, const struct device_setup *setup,
                             const struct task *task)
{
    bool alone = task->device || queue->thread_count == setup->threads;
    size_t ways = alone ? setup->width : queue->thread_count;
    uint64_t bytes = MAX(queue->backlog / ways, setup->least_piece);
    uint64_t share = roundup(howmany(bytes, task_element_bytes(task)), PIECE_STEP);
    uint64_t left = task->count - task->issued;
    if (left < share + share / 2 || task_stays_on_gpu(task))
        share = left;
    return MIN(share, setup->device->ops->capacity(setup, task));
}

static struct piece cut_piece(struct queue *queue, struct task_list *list,
                              const struct device_setup *setup)
{
    struct task *task = LIST_FIRST(&list->tasks, struct task, link);
    struct piece piece = {task, task->issued, piece_length(queue, setup, task), SUM_IN_RANGE};
    if (!task->issued)
        timing_add(queue->queued, clock_now() - task->queued_at);
    task->issued += piece.count;
    task->running++;
    queue->backlog -= piece.count * task_element_bytes(task);

    if (task->issued == task->count)
        list_remove(&task->link);
    list_remove(&list->turn);
    if (!list_empty(&list->tasks))
        list_append(&queue->turns, &list->turn);
    return piece;
}

static void finish_piece(struct device_thread *thread, const struct piece *piece)
{
    struct task *task = piece->task;
    pthread_mutex_lock(&thread->queue->lock);
    thread->busy = false;
    task->first_bad = MIN(task->first_bad, piece->first_bad);
    bool finished = --task->running == 0 && task->issued == task->count;
    pthread_mutex_unlock(&thread->queue->lock);
    if (finished)
        task->finished(task);
}

static bool is_woken(const void *thread)
{
    return ((const struct device_thread *)thread)->woken;
}

/* The lock is held on entry and on return. */
static void be_idle(struct queue *queue, struct device_thread *thread)
{
    bool spins = !queue->spinning;
    thread->woken = false;
    /* One that goes to sleep stands behind the one that spins. */
    list_append(spins || list_empty(&queue->idle) ? &queue->idle : queue->idle.prev, &thread->idle);
    if (spins) {
        queue->spinning = true;
        pthread_mutex_unlock(&queue->lock);
        spin_until(&thread->spinner, is_woken, thread);
        pthread_mutex_lock(&queue->lock);
        queue->spinning = false;
    }
    if (!thread->woken && !thread->dismissed) {
        pthread_cond_wait(&thread->wake, &queue->lock);
        if (spins)
            spin_woke(&thread->spinner);
    }
    list_remove(&thread->idle);
}

bool queue_next(struct device_thread *thread, struct piece *piece)
{
    struct queue *queue = thread->queue;
    if (piece->task)
        finish_piece(thread, piece);

    pthread_mutex_lock(&queue->lock);
    struct task_list *list = nullptr;
    while (!thread->dismissed && (queue->failure.status || !(list = next_turn(queue, thread))))
        be_idle(queue, thread);
    bool taken = thread->busy = !thread->dismissed;
    thread->busy_for = 0;
    if (taken)
        *piece = cut_piece(queue, list, thread->setup);
    wake(queue, 2);
    pthread_mutex_unlock(&queue->lock);
    return taken;
}

void queue_fail(struct queue *queue, const gpusum_error *cause)
{
    pthread_mutex_lock(&queue->lock);
    if (!queue->failure.status)
        queue->failure = *cause;
    pthread_mutex_unlock(&queue->lock);
    eventfd_write(queue->wake_fd, 1);
}

gpusum_status queue_watch(struct queue *queue, nanos elapsed, nanos limit, bool *again,
                          gpusum_error *err)
{
    eventfd_read(queue->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&queue->lock);
    queue->watched = queue->worked || !list_empty(&queue->turns);
    queue->worked = false;
    LIST_EACH (struct device_thread, thread, &queue->threads, member) {
        const struct device *device = thread->setup->device;
        queue->watched |= thread->busy;
        if (thread->busy && device_is_gpu(device) && (thread->busy_for += elapsed) > limit &&
            !queue->failure.status)
            error_set(&queue->failure, GPUSUM_DEVICE,
                      "%s has not answered for %g s (limits.device)", device->counters->name,
                      seconds(limit));
    }
    *again = queue->watched;
    *err = queue->failure;
    pthread_mutex_unlock(&queue->lock);
    return err->status;
}

void queue_join(struct device_thread *thread)
{
    struct queue *queue = thread->queue;
    list_init(&thread->idle);
    pthread_cond_init(&thread->wake, nullptr);
    pthread_mutex_lock(&queue->lock);
    list_append(&queue->threads, &thread->member);
    queue->thread_count++;
    pthread_mutex_unlock(&queue->lock);
}

void queue_dismiss(struct device_thread *thread)
{
    struct queue *queue = thread->queue;
    pthread_mutex_lock(&queue->lock);
    thread->dismissed = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&queue->lock);
}

void queue_leave(struct device_thread *thread)
{
    struct queue *queue = thread->queue;
    pthread_mutex_lock(&queue->lock);
    list_remove(&thread->member);
    queue->thread_count--;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_destroy(&thread->wake);
}
