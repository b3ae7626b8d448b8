#include "service/reload.h"

#include <inttypes.h>
#include <signal.h>

#include <systemd/sd-daemon.h>

#include "common/units.h"
#include "service/observe/log.h"

void log_pipeline(const char *heading, const struct pipeline_config *config)
{
    log_info("%s: streams %u, slot_size %s, block_size %u, cpu_below %s", heading, config->streams,
             size_format(config->slot_size).text, config->block_size,
             size_format(config->cpu_below).text);
}

static void warn_of_other_changes(const struct config *running, const struct config *fresh)
{
    json_t *before = config_to_json(running, false), *after = config_to_json(fresh, false), *value;
    const char *key;
    json_object_del(after, "pipeline");
    json_object_foreach(after, key, value)
    {
        if (!json_equal(value, json_object_get(before, key)))
            log_warning("the change to %s takes a restart", key);
    }
    json_decref(before);
    json_decref(after);
}

static gpusum_status reload(struct reloader *reloader, gpusum_error *err)
{
    struct config fresh;
    gpusum_status status =
        config_load(&fresh, reloader->origin->path, &reloader->origin->listen, err);
    if (status)
        return status;
    warn_of_other_changes(reloader->config, &fresh);
    status = engine_configure(reloader->engine, &fresh.pipeline, err);
    if (!status)
        log_pipeline("pipeline reloaded", &fresh.pipeline);
    config_free(&fresh);
    return status;
}

static void *reload_on_sighup(void *arg)
{
    struct reloader *reloader = arg;
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    for (int number; sigwait(&hangup, &number) == 0 && !reloader->stopping;) {
        if (reloader->stats->state > WORKER_READY)
            continue;
        if (reloader->stats->state == WORKER_READY)
            sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now() / MICROSECOND);
        gpusum_error err;
        if (reload(reloader, &err))
            log_error("keeping the old settings: %s", err.message);
        if (reloader->stats->state == WORKER_READY)
            sd_notify(0, "READY=1");
    }
    return nullptr;
}

gpusum_status reloader_start(struct reloader *reloader, gpusum_error *err)
{
    gpusum_status status =
        thread_start(&reloader->thread, "reload", reload_on_sighup, reloader, err);
    reloader->started = !status;
    return status;
}

void reloader_stop(struct reloader *reloader)
{
    if (!reloader->started)
        return;
    reloader->stopping = true;
    pthread_kill(reloader->thread, SIGHUP);
    pthread_join(reloader->thread, nullptr);
}
