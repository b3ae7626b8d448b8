/* What the worker does for a request, whatever transport it came by. Any thread may call these, and
 * none blocks. A new operation is a file of its own, and a row in the table in operations.c. */
#ifndef SERVICE_OPERATIONS_OPERATIONS_H
#define SERVICE_OPERATIONS_OPERATIONS_H

#include "service/config/config.h"
#include "service/engine/engine.h"
#include "service/operations/blocks.h"
#include "service/operations/clients.h"
#include "service/operations/meetings.h"
#include "service/operations/request.h"
#include "service/operations/totals/thread.h"

struct operations {
    const struct config *config;
    struct engine *engine;
    struct stats *stats;
    struct clients clients;
    struct blocks blocks;
    struct meetings meetings;
    struct totals_thread totals;

    pthread_mutex_t lock;
    struct link queued_work; /* what the engine has */
    bool abandoned;
};

gpusum_status operations_open(struct operations *operations, const struct config *config,
                              struct engine *engine, struct stats *stats, gpusum_error *err);

/* Every request must have been answered. It may be zeroed. */
void operations_close(struct operations *operations);

/* Each of these two leads to the request's reply. `wire` is not used once the call has returned. */
void operations_serve(struct operations *operations, struct request *request,
                      const struct wire_request *wire);
void operations_refuse(struct operations *operations, struct request *request,
                       const gpusum_error *err);

/* An operation. Unless it fails, it sees to the reply. */
typedef gpusum_status operation_server(struct operations *operations, struct request *request,
                                       const struct wire_request *wire, gpusum_error *err);

operation_server serve_sum, serve_info, serve_ping, serve_hello, serve_part, serve_total;

#endif
