#include "service/operations/totals/call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"

gpusum_status serve_total(struct operations *operations, struct request *request,
                          const struct wire_request *wire, gpusum_error *err)
{
    struct total_call *call = malloc(sizeof *call);
    if (!call)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    nanos now = clock_now();
    *call = (struct total_call){
        .thread = &operations->totals,
        .operation = wire->operation,
        .wire = *wire->total,
        .spec = wire->spec,
        .count = wire->count,
        .client = wire->client,
        .born = now - wire->total->age_ms * MILLISECOND,
        .deadline = now + request_wait(wire->total->wait_ms),
        .arrays = {operations, request, call->items, .blocks = call->blocks},
    };
    if (wire_has_arrays(wire->operation) && arrays_find(&call->arrays, wire, err)) {
        free(call);
        return err->status;
    }
    totals_thread_post(call->thread, call);
    return GPUSUM_OK;
}

gpusum_status call_find_total(const struct total_call *call, struct total **found,
                              gpusum_error *err)
{
    struct total *total = *found = totals_find(&call->thread->totals, call->wire.name);
    if (total && total->lost)
        return FAIL(
            err, GPUSUM_LOST,
            "it was lost, since a worker ended without saving it; create it anew, or drop it");
    if (!total && !call->wire.total)
        return FAIL(err, GPUSUM_MISSING,
                    "this worker has no such total. It must be created first, and all its users "
                    "must list the same workers, with no balancer in between");
    if (!total)
        return FAIL(err, GPUSUM_MISSING,
                    "this worker does not have it: it has been dropped or lost, or a balancer has "
                    "led to another worker");
    if (call->wire.total && call->wire.total != total->id)
        return FAIL(err, GPUSUM_MISSING,
                    "it has been dropped or lost, and a new total has its name");
    return GPUSUM_OK;
}

struct wire_facts call_facts(const struct total_call *call, const struct total *total)
{
    return (struct wire_facts){call->thread->worker, total->id, total->state.pushes,
                               .weight = total->state.weight};
}

gpusum_status call_answer(struct total_call *call, const struct wire_facts *facts)
{
    if (facts)
        arrays_answer_with(&call->arrays, (struct reply){.body = facts, .size = sizeof *facts});
    else
        arrays_answer(&call->arrays, nullptr);
    free(call);
    return GPUSUM_OK;
}

void call_refuse(struct total_call *call, const gpusum_error *err)
{
    gpusum_error named;
    error_set(&named, err->status, "total '%s': %s", call->wire.name, err->message);
    named.element = err->element;
    arrays_answer(&call->arrays, &named);
    if (!call->transfer)
        free(call);
}

void call_refuse_waiting(struct total_call *call)
{
    const struct total *total = totals_find(&call->thread->totals, call->wire.name);
    gpusum_error err;
    error_set(&err, GPUSUM_WAITING, "waiting for its turn");
    uint64_t wanted = call->wire.pushes;
    if (call->lacks_pushes && total && total->state.pushes < wanted) {
        uint64_t pushes = total->state.pushes;
        size_t named = total->contributors.count;
        error_set(&err, GPUSUM_WAITING, "it has %" PRIu64 " of %" PRIu64 " pushes%s%s%s", pushes,
                  wanted, named ? ", from " : "", contributors_text(&total->contributors).text,
                  named && named < pushes ? ", and some with no name" : "");
        err.element = wanted - pushes;
    }
    call_refuse(call, &err);
}
