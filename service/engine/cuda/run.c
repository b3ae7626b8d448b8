/* One piece through a GPU: stage, H2D, kernel, D2H, unstage. A copy takes only the first two steps,
 * or the last two. An array that is on the GPU already is used where it is. */
#include "service/engine/cuda/setup.h"

#include <sched.h>

#include "common/copy.h"
#include "common/spin.h"
#include "kernels/cuda.h"
#include "service/engine/cuda/pinning.h"

/* Sleeping on an event costs 40 us, which is much for a small piece. This covers any piece of a
 * task that is too small to be cut, and the last piece of any other. */
constexpr size_t SPIN_UP_TO = 9 * MIB / 2;
enum { SPIN_WITH_PIECES = 4 };

/* A kernel can read and write pinned memory itself, which saves three copies' start-up, and
 * overlaps the link's two directions within one piece. But it moves less than copies that follow
 * each other without a gap. So it serves only tasks up to this size, on a GPU that has little else
 * to do. */
constexpr size_t DIRECT_UP_TO = 24 * MIB;
enum { DIRECT_WITH_PIECES = 2, DIRECT_ALIGNMENT = 16 };

/* A piece that stays on the GPU needs no buffer. It is cut only so that other clients get their
 * turn, which at this size comes within a millisecond or so. */
constexpr size_t MOST_ON_GPU = GIB;

/* A piece on its way. */
struct piece_run {
    struct gpu_setup *gpu;
    struct staging *staging;
    struct slot *slot;
    const struct piece *piece;
    const struct task *task;
    size_t offsets[GPUSUM_MAX_OPERANDS]; /* of each operand in the slot and in the staging buffer */
    size_t out_bytes;
    char *sum; /* where on the GPU the kernel leaves it */
    bool polled, tracing;
    enum mark first_step, last_step; /* that it takes on the stream, by the marks before them */
};

static bool is_staged(const struct array *array)
{
    return array->memory == IN_ORDINARY_MEMORY;
}

static bool is_on_gpu(const struct array *array)
{
    return array->memory == IN_GPU_MEMORY;
}

static bool stages_operands(const struct task *task)
{
    return task_operands_in(task, IN_ORDINARY_MEMORY);
}

static bool stages_results(const struct task *task)
{
    return task_results_in(task, IN_ORDINARY_MEMORY);
}

uint64_t gpu_capacity(const struct device_setup *setup, const struct task *task)
{
    const struct gpu_setup *gpu = CONTAINER_OF(setup, const struct gpu_setup, setup);
    const struct sum_spec *spec = &task->spec;
    if (task_stays_on_gpu(task))
        return roundup(MOST_ON_GPU / task_element_bytes(task), OPERAND_ALIGNMENT);
    size_t in = stages_operands(task) ? gpu->stage_in : gpu->slot_in;
    size_t out = stages_results(task) ? gpu->stage_out : gpu->slot_out;
    /* Either each operand has an equal part, or the count is one that needs no padding. */
    size_t each = in / spec->operands, unpadded = in / sum_operand_bytes(spec);
    size_t count = MAX((each - each % OPERAND_ALIGNMENT) / type_size(spec->type),
                       unpadded - unpadded % OPERAND_ALIGNMENT);
    return MIN(count, out / type_size(spec->out_type));
}

static size_t operand_bytes(const struct piece_run *run, unsigned index)
{
    return run->piece->count * type_size(sum_type_of(&run->task->spec, index));
}

/* Where the GPU gets an operand from. The staging buffer is laid out like the slot's. */
static char *pinned_operand(const struct piece_run *run, unsigned index)
{
    const struct array *operand = &run->task->operands[index];
    return is_staged(operand) ? run->staging->in + run->offsets[index]
                              : piece_start(run->piece, operand);
}

static char *pinned_out(const struct piece_run *run)
{
    const struct array *out = &run->task->out;
    return is_staged(out) ? run->staging->out : piece_start(run->piece, out);
}

static void stage(const struct piece_run *run)
{
    const struct task *task = run->task;
    for (unsigned i = 0; i < task->spec.operands; i++)
        if (is_staged(&task->operands[i]))
            copy_streaming(pinned_operand(run, i), piece_start(run->piece, &task->operands[i]),
                           operand_bytes(run, i));
}

/* Whether an operand and the next can go as one copy. Two blocks may be neighbours by chance. */
static bool joins_next(const struct piece_run *run, unsigned index)
{
    const struct array *operand = &run->task->operands[index];
    return index + 1 < run->task->spec.operands && operand->memory != IN_BLOCK &&
           operand[1].memory == operand->memory &&
           pinned_operand(run, index + 1) ==
               pinned_operand(run, index) + (run->offsets[index + 1] - run->offsets[index]);
}

static gpusum_status copy_in(const struct piece_run *run, gpusum_error *err)
{
    const struct sum_spec *spec = &run->task->spec;
    struct slot *slot = run->slot;
    struct cuda_operand *table = run->staging->table;
    for (unsigned i = 0; i < spec->operands; i++) {
        const struct array *operand = &run->task->operands[i];
        char *data =
            is_on_gpu(operand) ? piece_start(run->piece, operand) : slot->in + run->offsets[i];
        table[i] = (struct cuda_operand){{data, operand->type, IN_GPU_MEMORY},
                                         spec->weights ? spec->weights[i] : 1};
    }
    size_t table_size = spec->operands * sizeof *table;
    if (!sum_is_pair(spec) && memcmp(slot->last_table, table, table_size) != 0) {
        memcpy(slot->last_table, table, table_size);
        CUDA_TRY(
            cudaMemcpyAsync(slot->table, table, table_size, cudaMemcpyHostToDevice, slot->stream));
    }
    struct cuda_copy copies[GPUSUM_MAX_OPERANDS];
    unsigned count = 0;
    for (unsigned first = 0, last = 0; first < spec->operands; first = ++last) {
        if (is_on_gpu(&run->task->operands[first]))
            continue;
        while (joins_next(run, last))
            last++;
        copies[count++] =
            (struct cuda_copy){table[first].array.data, pinned_operand(run, first),
                               run->offsets[last] - run->offsets[first] + operand_bytes(run, last)};
    }
    CUDA_TRY(copy_many_pinned(copies, count, cudaMemcpyHostToDevice, slot->stream));
    return GPUSUM_OK;
}

/* The results that are staged share one copy. */
static gpusum_status copy_out(const struct piece_run *run, gpusum_error *err)
{
    const struct task *task = run->task;
    const struct slot *slot = run->slot;
    struct cuda_copy copies[GPUSUM_MAX_OPERANDS + 1];
    unsigned count = 0;
    for (unsigned i = 0; i <= task->copy_count; i++) {
        const struct array *result = task_result(task, i);
        char *to = piece_start(run->piece, result);
        if (is_on_gpu(result) && to != run->sum)
            CUDA_TRY(cudaMemcpyAsync(to, run->sum, run->out_bytes, cudaMemcpyDeviceToDevice,
                                     slot->stream));
        else if (!is_on_gpu(result) && !is_staged(result))
            copies[count++] = (struct cuda_copy){to, run->sum, run->out_bytes};
    }
    if (stages_results(task))
        copies[count++] = (struct cuda_copy){run->staging->out, run->sum, run->out_bytes};
    CUDA_TRY(copy_many_pinned(copies, count, cudaMemcpyDeviceToHost, slot->stream));
    return GPUSUM_OK;
}

static void unstage(const struct piece_run *run)
{
    const struct task *task = run->task;
    for (unsigned i = 0; i <= task->copy_count; i++)
        if (is_staged(task_result(task, i)))
            memcpy(piece_start(run->piece, task_result(task, i)), run->staging->out,
                   run->out_bytes);
}

static cudaError_t record_mark(const struct piece_run *run, enum mark mark)
{
    if (mark != MARK_DONE && !run->tracing)
        return cudaSuccess;
    return cudaEventRecord(run->staging->marks[mark], run->slot->stream);
}

static bool reach_directly(struct array *array, char *pinned, size_t size)
{
    array->memory = IN_PINNED_BUFFER;
    return (uintptr_t)pinned % DIRECT_ALIGNMENT == 0 &&
           (array->data = pinned_for_kernel(pinned, size));
}

/* Points the kernel's arrays at the host's, if the piece is best summed there. */
static bool choose_direct(const struct piece_run *run, unsigned pieces_on_gpu, struct array *out)
{
    const struct task *task = run->task;
    if (!sum_is_pair(&task->spec) || task->copy_count || pieces_on_gpu > DIRECT_WITH_PIECES ||
        task->count * task_element_bytes(task) > DIRECT_UP_TO || task_uses_gpu_memory(task))
        return false;
    struct cuda_operand *pair = run->staging->table;
    pair[0] = pair[1] = (struct cuda_operand){.array.type = task->spec.type};
    return reach_directly(&pair[0].array, pinned_operand(run, 0), operand_bytes(run, 0)) &&
           reach_directly(&pair[1].array, pinned_operand(run, 1), operand_bytes(run, 1)) &&
           reach_directly(out, pinned_out(run), run->out_bytes);
}

static gpusum_status enqueue_sum(struct piece_run *run, unsigned pieces_on_gpu, gpusum_error *err)
{
    const struct slot *slot = run->slot;
    const struct staging *staging = run->staging;
    struct cuda_arrays arrays = {
        .operands = staging->table,
        .table = slot->table,
        .out.type = run->task->out.type,
        .count = run->piece->count,
        .first_bad = staging->first_bad,
        .any_bad = staging->any_bad,
    };
    bool direct = choose_direct(run, pieces_on_gpu, &arrays.out);
    run->first_step = direct ? MARK_COPIED_IN : MARK_START;
    run->last_step = direct ? MARK_COPIED_IN : MARK_SUMMED;
    run->sum = is_on_gpu(&run->task->out) ? piece_start(run->piece, &run->task->out) : slot->out;
    if (!direct)
        arrays.out = (struct array){run->sum, arrays.out.type, IN_GPU_MEMORY};
    CUDA_TRY(record_mark(run, MARK_START));
    if (!direct && copy_in(run, err))
        return GPUSUM_DEVICE;
    CUDA_TRY(record_mark(run, MARK_COPIED_IN));
    CUDA_TRY(cuda_sum_launch(&run->task->spec, &arrays, run->gpu->block_size, slot->stream));
    CUDA_TRY(record_mark(run, MARK_SUMMED));
    return direct ? GPUSUM_OK : copy_out(run, err);
}

static gpusum_status enqueue_copy(struct piece_run *run, gpusum_error *err)
{
    const struct task *task = run->task;
    cudaStream_t stream = run->slot->stream;
    bool inward = is_on_gpu(&task->out);
    run->first_step = run->last_step = inward ? MARK_START : MARK_SUMMED;
    CUDA_TRY(record_mark(run, MARK_START));
    if (task_stays_on_gpu(task))
        CUDA_TRY(cudaMemcpyAsync(piece_start(run->piece, &task->out),
                                 piece_start(run->piece, task->operands), run->out_bytes,
                                 cudaMemcpyDeviceToDevice, stream));
    else if (inward)
        CUDA_TRY(copy_pinned(piece_start(run->piece, &task->out), pinned_operand(run, 0),
                             operand_bytes(run, 0), cudaMemcpyHostToDevice, stream));
    CUDA_TRY(record_mark(run, MARK_COPIED_IN));
    CUDA_TRY(record_mark(run, MARK_SUMMED));
    if (!inward)
        CUDA_TRY(copy_pinned(pinned_out(run), piece_start(run->piece, task->operands),
                             operand_bytes(run, 0), cudaMemcpyDeviceToHost, stream));
    return GPUSUM_OK;
}

static gpusum_status enqueue(struct piece_run *run, unsigned pieces_on_gpu, gpusum_error *err)
{
    if (run->task->kind == TASK_COPY ? enqueue_copy(run, err)
                                     : enqueue_sum(run, pieces_on_gpu, err))
        return GPUSUM_DEVICE;
    run->polled = !run->tracing && pieces_on_gpu <= SPIN_WITH_PIECES &&
                  (run->piece->count * task_element_bytes(run->task) <= SPIN_UP_TO ||
                   task_stays_on_gpu(run->task));
    CUDA_TRY(run->polled ? cudaEventRecord(run->staging->polled, run->slot->stream)
                         : record_mark(run, MARK_DONE));
    return GPUSUM_OK;
}

static struct slot *quietest_slot(const struct gpu_setup *gpu)
{
    struct slot *best = gpu->slots;
    for (unsigned i = 1; i < gpu->slot_count; i++)
        if (gpu->slots[i].pieces < best->pieces)
            best = &gpu->slots[i];
    return best;
}

static gpusum_status wait_for_stream(const struct piece_run *run, gpusum_error *err)
{
    if (run->polled) {
        for (nanos until = clock_now() + LONGEST_SPIN; clock_now() < until; sched_yield()) {
            cudaError_t code = cudaEventQuery(run->staging->polled);
            if (code != cudaErrorNotReady)
                return cuda_check(code, "cudaEventQuery", err);
        }
        CUDA_TRY(record_mark(run, MARK_DONE));
    }
    CUDA_TRY(cudaEventSynchronize(run->staging->marks[MARK_DONE]));
    return GPUSUM_OK;
}

static gpusum_status run_on_slot(struct piece_run *run, gpusum_error *err)
{
    struct device_counters *counters = run->gpu->setup.device->counters;
    CUDA_TRY(cudaSetDevice(run->gpu->setup.device->gpu));
    struct slot *slot = run->slot = quietest_slot(run->gpu);
    if (slot->pieces++ == 0)
        counters->busy_slots++;
    unsigned pieces_on_gpu = ++run->gpu->pieces;
    pthread_mutex_lock(&slot->enqueuing);
    gpusum_status status = enqueue(run, pieces_on_gpu, err);
    pthread_mutex_unlock(&slot->enqueuing);
    if (status)
        return status;
    if (wait_for_stream(run, err))
        return GPUSUM_DEVICE;
    run->gpu->pieces--;
    if (--slot->pieces == 0)
        counters->busy_slots--;
    return GPUSUM_OK;
}

/* Reads the index that the kernel left on the device, and clears it for the next piece. */
static gpusum_status fetch_first_bad(const struct piece_run *run, uint64_t *index,
                                     gpusum_error *err)
{
    struct staging *staging = run->staging;
    cudaStream_t stream = run->slot->stream;
    CUDA_TRY(cudaMemcpyAsync(staging->fetched, staging->first_bad, sizeof *staging->fetched,
                             cudaMemcpyDeviceToHost, stream));
    CUDA_TRY(cudaMemsetAsync(staging->first_bad, 0xff, sizeof *staging->first_bad, stream));
    CUDA_TRY(record_mark(run, MARK_DONE));
    CUDA_TRY(cudaEventSynchronize(staging->marks[MARK_DONE]));
    *index = run->piece->first + *staging->fetched;
    *staging->any_bad = 0;
    return GPUSUM_OK;
}

/* CUDA gives times between events as a float, which is exact enough only for near ones. So each
 * piece is timed from the anchor, and then becomes the anchor. */
static gpusum_status time_marks(const struct piece_run *run, nanos times[MARK_COUNT],
                                gpusum_error *err)
{
    struct anchor *anchor = &run->gpu->anchor;
    cudaEvent_t *marks = run->staging->marks, from = anchor->event;
    nanos time = anchor->time;
    for (int mark = 0; mark < MARK_COUNT; from = marks[mark++]) {
        float milliseconds;
        CUDA_TRY(cudaEventElapsedTime(&milliseconds, from, marks[mark]));
        times[mark] = time += (nanos)((double)milliseconds * MILLISECOND);
    }
    from = anchor->event;
    anchor->event = marks[MARK_START];
    anchor->time = times[MARK_START];
    marks[MARK_START] = from;
    return GPUSUM_OK;
}

static gpusum_status trace_stream(const struct piece_run *run, gpusum_error *err)
{
    static const char *const names[MARK_DONE] = {"H2D", "kernel", "D2H"};
    struct gpu_setup *gpu = run->gpu;
    nanos times[MARK_COUNT];
    pthread_mutex_lock(&gpu->anchor.lock);
    gpusum_status status = time_marks(run, times, err);
    pthread_mutex_unlock(&gpu->anchor.lock);
    struct track track = {gpu->setup.device->gpu, TRACK_STREAM, (unsigned)(run->slot - gpu->slots)};
    for (enum mark mark = run->first_step; !status && mark <= run->last_step; mark++)
        timeline_span(gpu->setup.device->timeline, track, names[mark], times[mark],
                      times[mark + 1]);
    return status;
}

gpusum_status gpu_run(struct device_setup *setup, unsigned thread, struct piece *piece,
                      gpusum_error *err)
{
    struct gpu_setup *gpu = CONTAINER_OF(setup, struct gpu_setup, setup);
    const struct device *device = setup->device;
    const struct task *task = piece->task;
    struct piece_run run = {
        .gpu = gpu,
        .staging = &gpu->stagings[thread],
        .piece = piece,
        .task = task,
        .out_bytes = piece->count * type_size(task->spec.out_type),
        .tracing = timeline_wanted(device->timeline),
    };
    for (unsigned i = 1; i < task->spec.operands; i++)
        run.offsets[i] =
            run.offsets[i - 1] + roundup(operand_bytes(&run, i - 1), OPERAND_ALIGNMENT);

    nanos start = clock_now();
    stage(&run);
    nanos staged = clock_now();
    if (run_on_slot(&run, err) || (run.tracing && trace_stream(&run, err)) ||
        (*run.staging->any_bad && fetch_first_bad(&run, &piece->first_bad, err)))
        return GPUSUM_DEVICE;
    nanos summed = clock_now();
    unstage(&run);
    nanos end = clock_now();

    timing_add(&device->counters->staging, (staged - start) + (end - summed));
    timing_add(&device->counters->running, summed - staged);
    struct track track = {device->gpu, TRACK_STAGING, thread};
    if (run.tracing && stages_operands(task))
        timeline_span(device->timeline, track, "stage", start, staged);
    if (run.tracing && stages_results(task))
        timeline_span(device->timeline, track, "unstage", summed, end);
    return GPUSUM_OK;
}
