/* A thread that reads the config file again at each SIGHUP, and applies its `pipeline`. */
#ifndef SERVICE_RELOAD_H
#define SERVICE_RELOAD_H

#include "service/config/config.h"
#include "service/engine/engine.h"
#include "service/observe/stats.h"

struct reloader {
    const struct config *config; /* as at the start */
    const struct config_origin *origin;
    struct engine *engine;
    const struct stats *stats;

    pthread_t thread;
    bool started;
    atomic_bool stopping;
};

/* The first four fields must be set, and SIGHUP blocked in every thread. */
gpusum_status reloader_start(struct reloader *reloader, gpusum_error *err);

/* Does nothing unless it has started. */
void reloader_stop(struct reloader *reloader);

void log_pipeline(const char *heading, const struct pipeline_config *config);

#endif
