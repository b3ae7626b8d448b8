#include "service/engine/pipeline.h"

#include <stdlib.h>

#include "common/error.h"

struct pipeline {
    struct queue *queue;
    struct device_setup *setups[MAX_DEVICES];
    unsigned setup_count, thread_count;
    struct device_thread threads[];
};

unsigned pipeline_threads(const struct devices *devices, const struct device *device,
                          const struct pipeline_config *config)
{
    unsigned cores = host_cores();
    if (!device->listed)
        return 0;
    if (device_is_gpu(device))
        return devices_gpu_threads(config);
    if (config->cpu_threads)
        return config->cpu_threads;
    /* Leave a core to feed each GPU. */
    return cores > devices->gpus ? cores - devices->gpus : 1;
}

static void *run_pieces(void *arg)
{
    struct device_thread *thread = arg;
    const struct device *device = thread->setup->device;
    struct piece piece = {0};
    gpusum_error err;
    while (queue_next(thread, &piece)) {
        if (device->ops->run(thread->setup, thread->number, &piece, &err)) {
            error_set(&err, GPUSUM_DEVICE, "%s failed: %s", device->counters->name, err.message);
            queue_fail(thread->queue, &err);
            break;
        }
        device->counters->bytes += piece.count * task_element_bytes(piece.task);
    }
    return nullptr;
}

static gpusum_status start_device(struct pipeline *pipeline, const struct device *device,
                                  const struct pipeline_config *config, unsigned threads,
                                  gpusum_error *err)
{
    struct device_setup *setup;
    if (device->ops->open(&setup, device, config, threads, err))
        return FAIL(err, GPUSUM_DEVICE, "cannot set up %s: %s", device->counters->name,
                    err->message);
    pipeline->setups[pipeline->setup_count++] = setup;

    for (unsigned number = 0; number < threads; number++) {
        struct device_thread *thread = &pipeline->threads[pipeline->thread_count];
        *thread =
            (struct device_thread){.queue = pipeline->queue, .setup = setup, .number = number};
        queue_join(thread);
        if (thread_start(&thread->id, device->counters->name, run_pieces, thread, err)) {
            queue_leave(thread);
            return GPUSUM_SYSTEM;
        }
        pipeline->thread_count++;
    }
    return GPUSUM_OK;
}

gpusum_status pipeline_start(struct pipeline **started, struct queue *queue,
                             const struct devices *devices, const struct pipeline_config *config,
                             gpusum_error *err)
{
    unsigned count = devices->gpus + 1, threads[MAX_DEVICES], total = 0;
    for (unsigned i = 0; i < count; i++)
        total += threads[i] = pipeline_threads(devices, &devices->items[i], config);
    struct pipeline *pipeline = calloc(1, sizeof *pipeline + total * sizeof(struct device_thread));
    if (!pipeline)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    pipeline->queue = queue;

    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i < count; i++)
        if (threads[i])
            status = start_device(pipeline, &devices->items[i], config, threads[i], err);
    if (status)
        pipeline_stop(pipeline);
    else
        *started = pipeline;
    return status;
}

void pipeline_stop(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    for (unsigned i = 0; i < pipeline->thread_count; i++)
        queue_dismiss(&pipeline->threads[i]);
    for (unsigned i = 0; i < pipeline->thread_count; i++) {
        pthread_join(pipeline->threads[i].id, nullptr);
        queue_leave(&pipeline->threads[i]);
    }
    for (unsigned i = 0; i < pipeline->setup_count; i++)
        pipeline->setups[i]->device->ops->close(pipeline->setups[i]);
    free(pipeline);
}
