/* Events. One may be recorded again, or destroyed, while an earlier record is still queued. */
#include <stdlib.h>

#include "tests/standin/standin.h"

struct CUevent_st {
    int device;
    bool timed;
    unsigned holders;       /* the caller, and each queued record */
    uint64_t records, done; /* how many records there were, and the last of them that has run */
    nanos time;
};

struct record {
    struct op op;
    cudaEvent_t event;
    uint64_t number;
};

static void release(cudaEvent_t event)
{
    if (--event->holders == 0)
        free(event);
}

static void finish_record(struct op *op)
{
    struct record *record = CONTAINER_OF(op, struct record, op);
    if (record->number > record->event->done) {
        record->event->done = record->number;
        record->event->time = clock_now();
    }
    release(record->event);
}

static void require_event(const struct call *call, cudaEvent_t event)
{
    REQUIRE(call, event, "the event is NULL");
    require_current(call, "the event", event->device);
}

static void check_done(struct call *call, cudaEvent_t event)
{
    require_event(call, event);
    if (!call->error && event->done < event->records)
        call->error = cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    struct call call = call_begin(__func__);
    if (!call.error) {
        *event = malloc(sizeof(struct CUevent_st));
        REQUIRE(&call, *event, "out of memory");
        **event = (struct CUevent_st){
            .device = call.device, .timed = !(flags & cudaEventDisableTiming), .holders = 1};
    }
    return call_end(&call);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    struct call call = call_begin(__func__);
    require_event(&call, event);
    release(event);
    return call_end(&call);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    struct call call = call_begin(__func__);
    require_event(&call, event);
    if (!call.error) {
        struct record record = {{.finish = finish_record}, event, ++event->records};
        event->holders++;
        stream_enqueue(&call, stream, &record.op, sizeof record);
    }
    return call_end(&call);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    struct call call = call_begin(__func__);
    check_done(&call, event);
    return call_end(&call);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    struct call call = call_begin(__func__);
    require_event(&call, event);
    for (uint64_t records = event->records; event->done < records;)
        call_wait(&call);
    return call_end(&call);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    struct call call = call_begin(__func__);
    check_done(&call, start);
    check_done(&call, end);
    REQUIRE(&call, start->timed && end->timed, "an event has its timing disabled");
    if (!call.error) {
        REQUIRE(&call, start->records && end->records, "an event was never recorded");
        *milliseconds = (float)(seconds(end->time - start->time) * 1000);
    }
    return call_end(&call);
}
