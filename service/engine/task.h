/* Work as the devices see it, with no trace of where it came from. */
#ifndef SERVICE_ENGINE_TASK_H
#define SERVICE_ENGINE_TASK_H

#include "common/host.h"
#include "common/list.h"
#include "kernels/pass.h"
#include "protocol/array.h"
#include "protocol/names.h"
#include "protocol/sum.h"

enum task_kind {
    TASK_SUM,
    TASK_COPY, /* of bytes, from its one operand to `out` */
    TASK_PASS, /* for the CPU only */
};

/* The queue's from queue_push until it calls `finished`. */
struct task {
    struct sum_spec spec;
    uint64_t count;
    const struct array *operands;
    struct array out;
    const struct array *copies; /* which get the result too; each may be an operand, as `out` may */
    unsigned copy_count;
    enum task_kind kind;
    const struct pass *pass;
    const struct device *device;         /* the only one that can run it, or NULL for any */
    void (*finished)(struct task *task); /* on a device's thread; it must not block */
    uint64_t first_bad;                  /* the outcome: SUM_IN_RANGE, or an index */

    struct link link;
    uint64_t issued;  /* elements handed to devices */
    unsigned running; /* pieces that devices hold */
    nanos queued_at;
};

/* The part of a task that one thread of one device sums. */
struct piece {
    struct task *task;
    uint64_t first, count;
    uint64_t first_bad; /* its own outcome, as the task's is */
};

/* The bytes that one element makes a device read and write. */
static inline size_t task_element_bytes(const struct task *task)
{
    if (task->kind == TASK_SUM)
        return sum_element_bytes(&task->spec);
    return task->kind == TASK_COPY ? 1 : 2 * sizeof *task->pass->sums;
}

/* `out` and then its copies, for `index` from 0 to `copy_count`. */
static inline const struct array *task_result(const struct task *task, unsigned index)
{
    return index ? &task->copies[index - 1] : &task->out;
}

/* How many of its operands and results are in that kind of memory. */

static inline unsigned task_operands_in(const struct task *task, enum array_memory memory)
{
    unsigned count = 0;
    for (unsigned i = 0; i < task->spec.operands; i++)
        count += task->operands[i].memory == memory;
    return count;
}

static inline unsigned task_results_in(const struct task *task, enum array_memory memory)
{
    unsigned count = 0;
    for (unsigned i = 0; i <= task->copy_count; i++)
        count += task_result(task, i)->memory == memory;
    return count;
}

static inline bool task_uses_gpu_memory(const struct task *task)
{
    return task_operands_in(task, IN_GPU_MEMORY) || task_results_in(task, IN_GPU_MEMORY);
}

/* Whether none of it crosses the link. */
static inline bool task_stays_on_gpu(const struct task *task)
{
    return task_results_in(task, IN_GPU_MEMORY) == task->copy_count + 1 &&
           task_operands_in(task, IN_GPU_MEMORY) == task->spec.operands;
}

/* Where a piece's part of one of its task's arrays starts. */
static inline char *piece_start(const struct piece *piece, const struct array *array)
{
    return array->data + piece->first * type_size(array->type);
}

#endif
