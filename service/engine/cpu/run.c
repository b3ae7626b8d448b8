/* The CPU as a device: each thread sums its piece where it lies. */
#include "service/engine/device.h"

#include <stdlib.h>
#include <string.h>

#include "common/copy.h"
#include "common/error.h"
#include "kernels/cpu.h"
#include "service/engine/store.h"

/* In bytes of operands and result. */
constexpr size_t LEAST_PIECE = 768 * KIB;
constexpr size_t MOST_PIECE = 6 * MIB;

/* A shared result this large has left the caches before its client reads it. */
constexpr size_t STREAM_FROM = 8 * MIB;

static gpusum_status open_setup(struct device_setup **setup, const struct device *device,
                                const struct pipeline_config *, unsigned threads, gpusum_error *err)
{
    *setup = malloc(sizeof **setup);
    if (!*setup)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    **setup = (struct device_setup){device, threads, threads, LEAST_PIECE};
    device->counters->slots += threads;
    return GPUSUM_OK;
}

static void close_setup(struct device_setup *setup)
{
    setup->device->counters->slots -= setup->threads;
    free(setup);
}

static uint64_t capacity(const struct device_setup *, const struct task *task)
{
    return roundup(MOST_PIECE / task_element_bytes(task), 4096);
}

static void sum_piece(struct piece *piece)
{
    const struct task *task = piece->task;
    const struct sum_spec *spec = &task->spec;
    const void *operands[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < spec->operands; i++)
        operands[i] = piece_start(piece, &task->operands[i]);
    size_t size = type_size(spec->out_type);
    bool stream =
        task->out.memory == IN_BLOCK && !task->copy_count && task->count * size >= STREAM_FROM;
    char *out = piece_start(piece, &task->out);
    uint64_t bad =
        cpu_sum(spec, operands, out, piece->count, stream ? CPU_STORE_STREAMING : CPU_STORE_CACHED);
    piece->first_bad = bad == SUM_IN_RANGE ? bad : piece->first + bad;
    bool streams_copies = task->count * size * task->copy_count >= STREAM_FROM;
    for (unsigned i = 0; i < task->copy_count; i++) {
        char *copy = piece_start(piece, &task->copies[i]);
        if (streams_copies && task->copies[i].memory == IN_BLOCK)
            copy_streaming(copy, out, piece->count * size);
        else
            memmove(copy, out, piece->count * size);
    }
}

void cpu_run_piece(struct piece *piece)
{
    const struct task *task = piece->task;
    if (task->kind == TASK_SUM)
        sum_piece(piece);
    else if (task->kind == TASK_PASS)
        piece->first_bad = cpu_pass(task->pass, piece->first, piece->count);
    else if (piece->count)
        memcpy(piece_start(piece, &task->out), piece_start(piece, task->operands), piece->count);
}

static gpusum_status run(struct device_setup *setup, unsigned, struct piece *piece, gpusum_error *)
{
    struct device_counters *counters = setup->device->counters;
    nanos start = clock_now();
    counters->busy_slots++;
    cpu_run_piece(piece);
    counters->busy_slots--;
    timing_add(&counters->running, clock_now() - start);
    return GPUSUM_OK;
}

const struct device_ops cpu_ops = {open_setup, close_setup, capacity, run, cpu_store_open};
