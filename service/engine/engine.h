/* The devices, and the queue of tasks that they serve. It knows no socket, config file or log. */
#ifndef SERVICE_ENGINE_ENGINE_H
#define SERVICE_ENGINE_ENGINE_H

#include "service/engine/pipeline.h"

struct engine {
    struct devices devices;
    struct queue *queue;
    struct pipeline *pipeline;
    atomic_size_t cpu_below;

    pthread_mutex_t lock;
    struct pipeline_config in_force;
};

/* engine_stop is needed even after a failure. */
gpusum_status engine_start(struct engine *engine, const struct device_choice *choice,
                           const struct pipeline_config *config, gpusum_error *err);

void engine_stop(struct engine *engine);

/* Sets the devices up anew, and no task notices. After a failure the old settings stay. One thread
 * at a time may call it, and it is slow. */
gpusum_status engine_configure(struct engine *engine, const struct pipeline_config *config,
                               gpusum_error *err);

/* Any thread may call these two. */
struct pipeline_config engine_config(struct engine *engine);

/* Runs a task on the calling thread and returns true, if that takes less time than waking a device
 * would. `finished` is not called. Any other task goes to queue_push. */
bool engine_run_if_small(struct engine *engine, struct task *task);

#endif
