#include "service/tune.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "common/error.h"
#include "common/units.h"
#include "service/engine/gpu.h"
#include "service/engine/pipeline.h"

/* The arrays are as large as the link moves in this time, so a slow link takes no longer. */
constexpr nanos ROUND = 20 * MILLISECOND;
constexpr size_t MOST_ARRAY = 512 * MIB;
enum { ROUNDS = 5 };

/* Settings are tried from modest to lavish, and a later one must win by more than noise. */
#define MARGIN 1.01

struct tuner {
    struct devices devices; /* the one GPU */
    struct queue *queue;
    struct timing queued;
    struct task_list tasks;
    struct array operands[2];
    struct task task;
    int finished; /* an eventfd */
    double link_limit, best_rate;
    struct pipeline_config best;
};

static void note_finished(struct task *task)
{
    eventfd_write(CONTAINER_OF(task, struct tuner, task)->finished, 1);
}

static gpusum_status time_round(struct tuner *tuner, nanos *time, gpusum_error *err)
{
    struct pollfd fds[] = {{tuner->finished, POLLIN, 0}, {queue_fd(tuner->queue), POLLIN, 0}};
    nanos start = clock_now();
    queue_push(tuner->queue, &tuner->tasks, &tuner->task);
    while (eventfd_read(tuner->finished, &(eventfd_t){0})) {
        poll(fds, COUNT_OF(fds), -1);
        if (queue_watch(tuner->queue, 0, NEVER, &(bool){false}, err))
            return GPUSUM_DEVICE;
    }
    *time = clock_now() - start;
    return GPUSUM_OK;
}

/* Checks the result, and spoils it for the next trial. */
static bool result_is_right(const struct tuner *tuner)
{
    const float *a = (float *)tuner->operands[0].data, *b = (float *)tuner->operands[1].data;
    float *out = (float *)tuner->task.out.data;
    int wrong = 0;
    for (size_t i = 0; i < tuner->task.count; i++) {
        wrong |= out[i] != a[i] + b[i];
        out[i] = -1;
    }
    return !wrong;
}

static gpusum_status try_settings(struct tuner *tuner, const struct pipeline_config *config,
                                  gpusum_error *err)
{
    struct pipeline *pipeline;
    gpusum_status status = pipeline_start(&pipeline, tuner->queue, &tuner->devices, config, err);
    if (status)
        return status;
    nanos best = NEVER, time;
    for (int round = 0; round < ROUNDS && !(status = time_round(tuner, &time, err)); round++)
        best = MIN(best, time);
    pipeline_stop(pipeline);
    if (status)
        return status;
    if (!result_is_right(tuner))
        return FAIL(err, GPUSUM_DEVICE, "the GPU gave a wrong sum");

    double rate = (double)(3 * tuner->task.count * sizeof(float)) / seconds(best);
    fprintf(stderr, "%7u %9s %10u %7.1f %7.0f%%\n", config->streams,
            size_format(config->slot_size).text, config->block_size, rate / 1e9,
            100 * rate / tuner->link_limit);
    if (rate > MARGIN * tuner->best_rate) {
        tuner->best_rate = rate;
        tuner->best = *config;
    }
    return GPUSUM_OK;
}

/* The kernel is a sliver of a piece's time, so block size is swept last and alone. */
static gpusum_status sweep(struct tuner *tuner, struct pipeline_config trial, gpusum_error *err)
{
    static const unsigned streams[] = {1, 2, 3, 4, 8}, blocks[] = {64, 128, 256, 512, 1024};
    static const size_t slots[] = {256 * KIB, MIB, 4 * MIB, 8 * MIB, 16 * MIB};
    gpusum_status status = GPUSUM_OK;
    fprintf(stderr, "streams slot_size block_size    GB/s of limit\n");
    for (size_t i = 0; !status && i < COUNT_OF(streams) * COUNT_OF(slots); i++) {
        trial.streams = streams[i / COUNT_OF(slots)];
        trial.slot_size = slots[i % COUNT_OF(slots)];
        status = try_settings(tuner, &trial, err);
    }
    const struct pipeline_config swept = trial = tuner->best;
    for (size_t i = 0; !status && i < COUNT_OF(blocks); i++) {
        trial.block_size = blocks[i];
        if (trial.block_size != swept.block_size)
            status = try_settings(tuner, &trial, err);
    }
    return status;
}

static void make_task(struct tuner *tuner, float *arrays, size_t count)
{
    for (size_t i = 0; i < 2 * count; i++)
        arrays[i] = (float)(uint16_t)(i * 40503 >> 3);
    tuner->operands[0] = (struct array){(char *)arrays, GPUSUM_F32, IN_BLOCK};
    tuner->operands[1] = (struct array){(char *)(arrays + count), GPUSUM_F32, IN_BLOCK};
    tuner->task = (struct task){
        .spec = {.type = GPUSUM_F32, .out_type = GPUSUM_F32, .operands = 2},
        .count = count,
        .operands = tuner->operands,
        .finished = note_finished,
        .out = {(char *)(arrays + 2 * count), GPUSUM_F32, IN_BLOCK},
    };
    task_list_init(&tuner->tasks);
}

/* The arrays are mapped and pinned as a client's block is. */
static gpusum_status sweep_in_shared_memory(struct tuner *tuner,
                                            const struct pipeline_config *config, gpusum_error *err)
{
    int gpu = tuner->devices.items[0].gpu;
    size_t bytes = (size_t)(tuner->link_limit * seconds(ROUND) / 3);
    bytes = clamp(roundup(bytes, MIB), 16 * MIB, MOST_ARRAY);
    float *arrays = mmap(nullptr, 3 * bytes, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (arrays == MAP_FAILED)
        return FAIL(err, GPUSUM_SYSTEM, "cannot map %zu MiB: %m", 3 * bytes / MIB);
    make_task(tuner, arrays, bytes / sizeof *arrays);

    gpusum_status status = gpu_pin(gpu, arrays, 3 * bytes, err);
    if (!status)
        status = sweep(tuner, *config, err);
    if (!status)
        status = gpu_unpin(gpu, arrays, 3 * bytes, err);
    if (!status)
        munmap(arrays, 3 * bytes); /* after a failure, copies may still be under way */
    return status;
}

gpusum_status tune(struct pipeline_config *config, const struct devices *devices, gpusum_error *err)
{
    if (!devices->gpus) {
        fprintf(stderr, "No GPU is in use, so there are no streams to tune. The settings stay.\n");
        return GPUSUM_OK;
    }
    struct tuner tuner = {.devices = {.items = {devices->items[0], {.gpu = -1}}, .gpus = 1}};
    const struct device *device = &devices->items[0];
    gpusum_status status = gpu_link_limit(device->gpu, &tuner.link_limit, err);
    if (status || (status = queue_open(&tuner.queue, &tuner.queued, err)))
        return status;
    fprintf(stderr, "%s: %s\nlink limit: %.1f GB/s\n", device->counters->name, device->description,
            tuner.link_limit / 1e9);
    if (!(status = wake_fd_open(&tuner.finished, err)))
        status = sweep_in_shared_memory(&tuner, config, err);
    close_if_open(tuner.finished);
    queue_close(tuner.queue);
    if (status)
        return status;
    *config = tuner.best;
    fprintf(stderr, "best: streams = %u, slot_size = %s, block_size = %u\n", config->streams,
            size_format(config->slot_size).text, config->block_size);
    return GPUSUM_OK;
}
