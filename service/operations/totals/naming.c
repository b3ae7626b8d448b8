/* The operations that create, find and drop a total. */
#include "common/random.h"
#include "service/observe/log.h"
#include "service/operations/totals/transfer.h"

static gpusum_status answer(struct total_call *call, const struct total *total)
{
    struct wire_facts facts = {.worker = call->thread->worker};
    if (total)
        facts = call_facts(call, total);
    return call_answer(call, &facts);
}

/* A request that comes again is known by its sender. The id is always new, so that no handle of an
 * earlier total can reach this one. */
gpusum_status serve_create(struct total_call *call, gpusum_error *err)
{
    struct totals *totals = &call->thread->totals;
    struct total *total = totals_find(totals, call->wire.name);
    if (total && !total->lost)
        return total->creator && total->creator == call->wire.sender
                   ? answer(call, total)
                   : FAIL(err, GPUSUM_DUPLICATE, "it already exists");
    if (total && call->wire.again) /* the lost one may be its own, and have had pushes */
        return call_find_total(call, &total, err);
    uint64_t id;
    if (random_id(&id, err))
        return GPUSUM_SYSTEM;
    if (total)
        totals_drop(totals, total);
    if (totals_create(totals, call->wire.name, id, &total, err))
        return err->status;
    total->creator = call->wire.sender;
    log_limited(LOG_LEVEL_INFO, "created total '%s'", total->name);
    return answer(call, total);
}

/* With no name it only tells which worker this is. */
gpusum_status serve_find(struct total_call *call, gpusum_error *err)
{
    struct total *total = nullptr;
    if (call->wire.name[0] && call_find_total(call, &total, err))
        return err->status;
    return answer(call, total);
}

gpusum_status serve_drop(struct total_call *call, gpusum_error *err)
{
    struct total *total;
    if (call_find_total(call, &total, err) == GPUSUM_MISSING)
        return call->wire.again ? answer(call, nullptr) : GPUSUM_MISSING;
    transfers_end(total);
    totals_drop(&call->thread->totals, total);
    call->thread->changed = true;
    log_limited(LOG_LEVEL_INFO, "dropped total '%s'", call->wire.name);
    return answer(call, nullptr);
}
