/* The operations that pull. */
#include "service/operations/totals/transfer.h"
#include "service/totals/snapshot.h"

static gpusum_status start(struct total_call *call, struct total *total, gpusum_error *err)
{
    call->lacks_pushes = total->state.pushes < call->wire.pushes;
    if (!call->lacks_pushes && !total->state.pushes)
        return FAIL(err, GPUSUM_INVALID, "it has no pushes yet");
    if (call->lacks_pushes || !transfer_may_start(call, total))
        return GPUSUM_WAITING;
    struct staged snapshot = {0};
    struct transfer *transfer;
    size_t size;
    if (snapshot_plan(total, call->spec.out_type, call->spec.mean, &snapshot, &size, err) ||
        transfer_start(call, total, &snapshot, size, &transfer, err)) {
        staged_free(&snapshot, &total->commons->buffers);
        return err->status;
    }
    transfer->failure.status = GPUSUM_WAITING;
    transfer->facts = call_facts(call, total);
    transfer->facts.data_size = snapshot.layout.bytes;
    transfer->facts.layout_size = snapshot.layout.encoded_size;
    transfer->facts.names_size = total->contributors.size;
    /* Nothing else is ready while a call is tried, so no fold comes in between. */
    list_append(&call->thread->ready, &transfer->in_ready);
    return GPUSUM_WAITING;
}

gpusum_status serve_pull(struct total_call *call, gpusum_error *err)
{
    struct total *total;
    struct transfer *transfer;
    if (call_find_total(call, &total, err) || transfer_find(call, total, &transfer, err))
        return err->status;
    if (!transfer)
        return start(call, total, err);
    if (!transfer->failure.status)
        return call_answer(call, &transfer->facts);
    *err = transfer->failure;
    transfer_end(transfer);
    return err->status;
}

gpusum_status pull_round(struct transfer *transfer, gpusum_error *err)
{
    list_remove(&transfer->in_ready);
    gpusum_status status = snapshot_fill(transfer->total, &transfer->staged, err);
    transfer->failure = status ? *err : (gpusum_error){GPUSUM_OK};
    transfer->active_at = clock_now();
    transfer->thread->changed = true;
    return status == GPUSUM_DEVICE ? status : GPUSUM_OK;
}

/* A pull that is sent again may take a new snapshot, so a read says which it means. */
gpusum_status serve_read(struct total_call *call, gpusum_error *err)
{
    struct total *total;
    struct transfer *transfer;
    if (call_find_total(call, &total, err) || transfer_find(call, total, &transfer, err))
        return err->status;
    if (!transfer || transfer->failure.status || transfer->facts.pushes != call->wire.pushes)
        return transfer_expired(err);
    if (transfer_check_range(transfer, call, err))
        return GPUSUM_INVALID;
    transfer_copy(transfer, call,
                  (struct range){call->wire.offset, call->wire.offset + call->count});
    return GPUSUM_OK;
}

/* The buffer was left alone during the copy, even if the pull has ended. */
gpusum_status pull_copied(struct total_call *call, gpusum_error *)
{
    transfer_copied(call);
    return call_answer(call, nullptr);
}

gpusum_status serve_end(struct total_call *call, gpusum_error *err)
{
    struct total *total;
    struct transfer *transfer;
    if (call_find_total(call, &total, err) || transfer_find(call, total, &transfer, err))
        return err->status;
    struct wire_facts facts = call_facts(call, total);
    if (transfer)
        transfer_end(transfer);
    return call_answer(call, &facts);
}
