#include "service/engine/engine.h"

/* Other sums are worked out in f64, which takes the CPU up to this many times as long for each
 * byte. */
enum { COST_BEYOND_A_PAIR = 8 };

/* In bytes. One thread serves all totals, so it leaves more than this to the CPU's threads. */
constexpr size_t SMALL_FOR_TOTALS = 512 * KIB;

gpusum_status engine_start(struct engine *engine, const struct device_choice *choice,
                           const struct pipeline_config *config, gpusum_error *err)
{
    *engine = (struct engine){.lock = PTHREAD_MUTEX_INITIALIZER};
    gpusum_status status;
    if ((status = devices_choose(&engine->devices, choice, config, err)) ||
        (status = queue_open(&engine->queue, &choice->counters->queued, err)))
        return status;
    return engine_configure(engine, config, err);
}

void engine_stop(struct engine *engine)
{
    pipeline_stop(engine->pipeline);
    queue_close(engine->queue);
}

/* The new pipeline takes pieces before the old one stops. */
gpusum_status engine_configure(struct engine *engine, const struct pipeline_config *config,
                               gpusum_error *err)
{
    struct pipeline *old = engine->pipeline;
    gpusum_status status =
        pipeline_start(&engine->pipeline, engine->queue, &engine->devices, config, err);
    if (status)
        return status;
    pipeline_stop(old);
    engine->cpu_below = config->cpu_below;
    pthread_mutex_lock(&engine->lock);
    engine->in_force = *config;
    pthread_mutex_unlock(&engine->lock);
    return GPUSUM_OK;
}

struct pipeline_config engine_config(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct pipeline_config config = engine->in_force;
    pthread_mutex_unlock(&engine->lock);
    return config;
}

static bool is_small(struct engine *engine, const struct task *task)
{
    if (task->device && device_is_gpu(task->device))
        return !task->count;
    /* Beside a GPU only small totals are on the CPU, which may then have no threads. */
    if (task->device && engine->devices.gpus)
        return true;
    if (task->device)
        return task->count * task_element_bytes(task) < SMALL_FOR_TOTALS;
    size_t operand_bytes = task->count * sum_operand_bytes(&task->spec);
    size_t cost = operand_bytes * (sum_is_pair(&task->spec) ? 1 : COST_BEYOND_A_PAIR);
    return !task->count || cost < 2 * engine->cpu_below;
}

bool engine_run_if_small(struct engine *engine, struct task *task)
{
    if (!is_small(engine, task))
        return false;
    struct piece piece = {task, .count = task->count, .first_bad = SUM_IN_RANGE};
    cpu_run_piece(&piece);
    task->first_bad = piece.first_bad;
    devices_cpu(&engine->devices)->counters->bytes += task->count * task_element_bytes(task);
    return true;
}
