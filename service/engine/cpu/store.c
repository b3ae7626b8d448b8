/* Totals in the worker's own memory. Large passes are shared out among the CPU's threads. */
#include "service/engine/store.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/error.h"

struct cpu_store {
    struct store store;
    struct task_list tasks;
    struct task task;
    sem_t finished;
};

static struct cpu_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct cpu_store, store);
}

static void close_store(struct store *store)
{
    sem_destroy(&self_of(store)->finished);
    free(self_of(store));
}

static gpusum_status allocate(struct store *, size_t size, char **data, gpusum_error *err)
{
    *data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*data == MAP_FAILED)
        return FAIL(err, GPUSUM_LIMIT, "the host has no room for %zu bytes: %m", size);
    madvise(*data, size, MADV_HUGEPAGE);
    return GPUSUM_OK;
}

static void release(struct store *, char *data, size_t size)
{
    munmap(data, size);
}

static gpusum_status get(struct store *, void *to, const char *from, size_t size, gpusum_error *)
{
    if (size)
        memcpy(to, from, size);
    return GPUSUM_OK;
}

static gpusum_status put(struct store *store, char *to, const void *from, size_t size,
                         gpusum_error *err)
{
    return get(store, to, from, size, err);
}

static void note_finished(struct task *task)
{
    sem_post(&CONTAINER_OF(task, struct cpu_store, task)->finished);
}

static gpusum_status run(struct store *store, const struct pass *pass, uint64_t *first_bad,
                         gpusum_error *)
{
    struct cpu_store *self = self_of(store);
    self->task = (struct task){.count = pass_length(pass),
                               .kind = TASK_PASS,
                               .pass = pass,
                               .device = store->site.device,
                               .finished = note_finished};
    if (!engine_run_if_small(store->site.engine, &self->task)) {
        queue_push(store->site.engine->queue, &self->tasks, &self->task);
        TEMP_FAILURE_RETRY(sem_wait(&self->finished));
    }
    *first_bad = self->task.first_bad;
    return GPUSUM_OK;
}

gpusum_status cpu_store_open(struct store **store, const struct store_site *site, gpusum_error *err)
{
    static const struct store_ops ops = {
        IN_ORDINARY_MEMORY, close_store, allocate, release, put, get, run};
    struct cpu_store *self = malloc(sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    self->store = (struct store){&ops, *site};
    task_list_init(&self->tasks);
    sem_init(&self->finished, 0, 0);
    *store = &self->store;
    return GPUSUM_OK;
}
