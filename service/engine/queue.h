/* The one queue that all devices serve. Any thread may call it.
 *
 * Tasks go in whole, and device threads take them a piece at a time. Each client has a list of its
 * own, and the lists take turns piece by piece, so no client waits behind another's backlog. */
#ifndef SERVICE_ENGINE_QUEUE_H
#define SERVICE_ENGINE_QUEUE_H

#include "common/spin.h"
#include "service/engine/device.h"

struct queue;

/* One client's tasks, in order. It must outlive them. */
struct task_list {
    struct link turn, tasks;
};

struct device_thread {
    struct queue *queue;
    struct device_setup *setup;
    unsigned number; /* among the setup's threads */
    pthread_t id;

    /* The queue's. */
    struct link member, idle;
    pthread_cond_t wake;
    atomic_bool woken;
    struct spinner spinner;
    bool dismissed, busy;
    nanos busy_for;
};

gpusum_status queue_open(struct queue **queue, struct timing *queued, gpusum_error *err);
void queue_close(struct queue *queue);

void task_list_init(struct task_list *list);

/* Takes a task of at least one element. */
void queue_push(struct queue *queue, struct task_list *list, struct task *task);

/* Readable when queue_watch is due: a device has failed, or work has begun after a rest. */
int queue_fd(const struct queue *queue);

/* Ages the pieces that GPUs hold by `elapsed`, and fails the queue if one is older than `limit`.
 * Returns the queue's failure, if any: unfinished tasks may then be in use for good, and the
 * process can only exit. Sets `*again` while there is work to watch. */
gpusum_status queue_watch(struct queue *queue, nanos elapsed, nanos limit, bool *again,
                          gpusum_error *err);

/* No piece starts after this. */
void queue_fail(struct queue *queue, const gpusum_error *cause);

/* A thread joins before it starts, and leaves after dismissal has ended it. */
void queue_join(struct device_thread *thread);
void queue_dismiss(struct device_thread *thread);
void queue_leave(struct device_thread *thread);

/* Hands back `piece` unless its task is NULL, and waits for another. False once dismissed. */
bool queue_next(struct device_thread *thread, struct piece *piece);

#endif
