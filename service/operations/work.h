/* A task that an operation gives to the engine, and for which requests wait. */
#ifndef SERVICE_OPERATIONS_WORK_H
#define SERVICE_OPERATIONS_WORK_H

#include "service/operations/operations.h"

struct work {
    struct task task;
    struct operations *operations;

    /* Called once, on any thread, with NULL if the task has succeeded. It must not block. After
     * GPUSUM_DEVICE a device may still be using the task, so nothing of it may be freed. */
    void (*done)(struct work *work, const gpusum_error *failure);

    struct link link; /* in queued_work */
};

/* Runs it at once if it is small, and else in that list's turn. */
void work_start(struct work *work, struct task_list *list);

/* Ends all queued work with GPUSUM_DEVICE, and returns whether there was any. Devices may still be
 * using it, so the process must then end with _exit. */
bool work_abandon(struct operations *operations, const char *why);

#endif
