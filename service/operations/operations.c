#include "service/operations/operations.h"

#include <string.h>

#include "common/error.h"
#include "common/units.h"
#include "service/observe/log.h"

static const struct {
    operation_server *serve;
    bool while_stopping;
    bool takes_memory; /* so it has to be admitted */
} table[] = {
    [WIRE_SUM] = {serve_sum, .takes_memory = true},
    [WIRE_INFO] = {serve_info, .while_stopping = true},
    [WIRE_PING] = {.serve = serve_ping},
    [WIRE_HELLO] = {.serve = serve_hello},
    [WIRE_PART] = {serve_part, .takes_memory = true},
    [WIRE_CREATE] = {serve_total, .takes_memory = true}, /* and all the others for totals */
};

gpusum_status operations_open(struct operations *operations, const struct config *config,
                              struct engine *engine, struct stats *stats, gpusum_error *err)
{
    *operations =
        (struct operations){config, engine, stats, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
    list_init(&operations->queued_work);
    clients_init(&operations->clients, &stats->memory);
    blocks_init(&operations->blocks, stats, engine->devices.items[0].gpu);
    if (meetings_open(&operations->meetings, stats, err))
        return err->status;
    return totals_thread_open(&operations->totals, operations, err);
}

void operations_close(struct operations *operations)
{
    totals_thread_close(&operations->totals);
    if (operations->stats)
        meetings_close(&operations->meetings);
}

void operations_refuse(struct operations *operations, struct request *request,
                       const gpusum_error *err)
{
    bool mistake = err->status == GPUSUM_INVALID || err->status == GPUSUM_LIMIT ||
                   err->status == GPUSUM_PROTOCOL;
    log_limited(mistake ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "answered %s: %s",
                status_name(err->status), err->message);
    operations->stats->requests[err->status]++;
    request->ops->reply(request, &(struct reply){err->status, err->element, err->message,
                                                 .size = strlen(err->message)});
}

static gpusum_status admit(struct operations *operations, struct request *request,
                           gpusum_error *err)
{
    size_t limit = operations->stats->memory.limit;
    if (request->cost > limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "the request takes %zu bytes, more than all of limits.memory, %s; send it in "
                    "parts",
                    request->cost, size_format(limit).text);
    if (request->cost && !clients_admit(&operations->clients, request->client, request->cost))
        return FAIL(err, GPUSUM_BUSY, "the worker is busy: no room in limits.memory");
    request->charged = request->cost;
    return GPUSUM_OK;
}

void operations_serve(struct operations *operations, struct request *request,
                      const struct wire_request *wire)
{
    gpusum_error err;
    gpusum_status status = GPUSUM_OK;
    enum worker_state state = operations->stats->state;
    enum wire_operation row = MIN(wire->operation, WIRE_CREATE);
    if (state != WORKER_READY && !table[row].while_stopping)
        status = FAIL(&err, GPUSUM_DRAINING, "the worker is stopping%s; try another",
                      state == WORKER_FAILED ? " because a device failed" : "");
    else if (table[row].takes_memory)
        status = admit(operations, request, &err);
    if (status || table[row].serve(operations, request, wire, &err))
        operations_refuse(operations, request, &err);
}
