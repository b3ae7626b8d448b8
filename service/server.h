#ifndef SERVICE_SERVER_H
#define SERVICE_SERVER_H

#include "service/config/config.h"

/* Serves until SIGTERM or SIGINT. Call it before any other thread starts. If a device fails, or
 * work or unread replies outlast limits.drain, it ends the process instead of returning. */
gpusum_status server_run(const struct config *config, const struct config_origin *origin,
                         const char *trace_path, gpusum_error *err);

#endif
