/* The operations that push. A push has counted, or been refused, once it has a receipt; until then
 * every request for it may be sent again. */
#include <inttypes.h>
#include <string.h>

#include "service/operations/totals/transfer.h"
#include "service/totals/fold.h"

/* How long a request that says its age may itself have been on its way. */
constexpr nanos LONGEST_TRANSIT = 10 * SECOND;

/* Where a push stands. */
struct standing {
    struct total *total;
    struct transfer *transfer; /* or NULL */
    bool counted;
};

static gpusum_status find_push(const struct total_call *call, struct standing *push,
                               gpusum_error *err)
{
    const struct wire_total *wire = &call->wire;
    *push = (struct standing){0};
    if (call_find_total(call, &push->total, err))
        return err->status;
    const struct receipts *receipts = &push->total->receipts;
    const struct receipt *receipt = receipts_find(receipts, wire->sender);
    if (receipt && receipt->sequence > wire->sequence)
        return FAIL(err, GPUSUM_INVALID, "its sender has gone on to a later push");
    if (receipt && receipt->sequence == wire->sequence) {
        push->counted = !receipt->refusal;
        return push->counted ? GPUSUM_OK : (*err = *receipt->refusal).status;
    }
    if (transfer_find(call, push->total, &push->transfer, err))
        return err->status;
    if (!receipt && !push->transfer && wire->again &&
        receipts->forgotten_at > clock_wall() - (clock_now() - call->born) - LONGEST_TRANSIT)
        return FAIL(err, GPUSUM_LOST,
                    "the push may or may not have counted: %d others have pushed since, and the "
                    "worker no longer knows",
                    MOST_RECEIPTS);
    return GPUSUM_OK;
}

static gpusum_status answer(struct total_call *call, const struct standing *push)
{
    struct wire_facts facts = call_facts(call, push->total);
    facts.counted = push->counted;
    return call_answer(call, &facts);
}

/* Getting room. */

static gpusum_status read_layout(const struct total_call *call, struct layout *layout,
                                 gpusum_error *err)
{
    if (call->operation == WIRE_BEGIN && call->items->memory == IN_GPU_MEMORY)
        return FAIL(err, GPUSUM_INVALID, "a layout cannot be in a GPU block");
    if (call->operation == WIRE_BEGIN)
        return layout_check_size(call->count, err)
                   ? GPUSUM_LIMIT
                   : layout_decode(layout, call->items->data, call->count, err);
    if (call->wire.rank > WIRE_PUSH_RANK)
        return FAIL(err, GPUSUM_INVALID, "an array of over %d axes needs a layout", WIRE_PUSH_RANK);
    const gpusum_tensor array = {
        .type = call->spec.type, .rank = call->wire.rank, .shape = call->wire.shape};
    if (layout_make(layout, &array, 1, nullptr, err))
        return err->status;
    if (layout_scalars(layout->tensors) != call->count)
        return FAIL(err, GPUSUM_INVALID,
                    "the shape has %" PRIu64 " elements, but the count is %" PRIu64,
                    layout_scalars(layout->tensors), call->count);
    return GPUSUM_OK;
}

/* Until a push has counted, the total's shapes are only those of another push, which may yet fail.
 * So a push that does not match them waits, and is not refused. */
static gpusum_status fit_total(struct total_call *call, struct total *total, struct staged *push,
                               gpusum_error *err)
{
    if (!total_is_arranged(total)) {
        if (!transfer_may_start(call, total))
            return GPUSUM_WAITING;
        size_t spare = MAX(total_transfer_size(total, &push->layout),
                           totals_largest_transfer(&call->thread->totals));
        if (total_arrange(total, &push->layout, spare, err))
            return transfer_note_shortage(call, err->status);
    }
    gpusum_status status = staged_match(push, total, err);
    bool others_first = !total->state.pushes && !list_empty(&total->transfers);
    return status == GPUSUM_INVALID && others_first ? GPUSUM_WAITING : status;
}

static gpusum_status try_to_start(struct total_call *call, struct standing *push,
                                  struct staged *staged, gpusum_error *err)
{
    struct total *total = push->total;
    gpusum_status status;
    if ((status = fold_check_contributor(total, staged, err)) ||
        (status = read_layout(call, &staged->layout, err)) ||
        (status = fold_read_metadata(staged, err)) ||
        (status = fit_total(call, total, staged, err)))
        return status;
    if (!transfer_may_start(call, total))
        return GPUSUM_WAITING;
    return transfer_start(call, total, staged, staged->layout.bytes, &push->transfer, err);
}

/* A refusal gets a receipt too. Otherwise a copy of the request that was still on its way could
 * count after the client has been told that it did not. */
static gpusum_status start(struct total_call *call, struct standing *push, gpusum_error *err)
{
    struct total *total = push->total;
    if (call->checked && !transfer_may_start(call, total))
        return GPUSUM_WAITING;
    call->checked = true;
    struct staged staged = {.weight = call->wire.weight};
    memcpy(staged.who, call->wire.who, sizeof staged.who);
    gpusum_status status = try_to_start(call, push, &staged, err);
    if (!status)
        return GPUSUM_OK;
    staged_free(&staged, &total->commons->buffers);
    total_clear_if_unused(total);
    if (status == GPUSUM_WAITING || status == GPUSUM_BUSY || status == GPUSUM_DEVICE)
        return status;
    struct receipt *receipt =
        receipts_note(&total->receipts, call->wire.sender, call->wire.sequence, clock_wall());
    if (!receipt)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    receipt_refuse(receipt, err);
    return status;
}

gpusum_status serve_begin(struct total_call *call, gpusum_error *err)
{
    struct standing push;
    gpusum_status status = find_push(call, &push, err);
    if (!status && !push.counted && !push.transfer)
        status = start(call, &push, err);
    return status ? status : answer(call, &push);
}

gpusum_status serve_push(struct total_call *call, gpusum_error *err)
{
    struct standing push;
    gpusum_status status = find_push(call, &push, err);
    if (status || push.counted)
        return status ? status : answer(call, &push);
    if (push.transfer) /* an earlier copy of this request is seeing to it */
        return list_empty(&push.transfer->copies) ? transfer_expired(err) : GPUSUM_WAITING;
    if (!(status = start(call, &push, err)))
        transfer_copy(push.transfer, call, (struct range){0, push.transfer->size});
    return status;
}

/* Bringing the bytes. */

static struct range range_of(const struct total_call *call)
{
    uint64_t start = call->operation == WIRE_WRITE ? call->wire.offset : 0;
    return (struct range){start, start + call->count * type_size(call->spec.type)};
}

/* Once a write has been answered, its client may put other bytes where it took them from. So a copy
 * of that write which comes late must neither overtake it nor follow it. */
gpusum_status serve_write(struct total_call *call, gpusum_error *err)
{
    struct total *total;
    struct transfer *transfer;
    if (call_find_total(call, &total, err) || transfer_find(call, total, &transfer, err))
        return err->status;
    if (!transfer)
        return transfer_expired(err);
    if (transfer_check_range(transfer, call, err))
        return GPUSUM_INVALID;
    struct range range = range_of(call);
    if (ranges_first_gap(&transfer->written, range.start) >= range.end)
        return call_answer(call, nullptr);
    LIST_EACH (struct total_call, other, &transfer->copies, in_transfer)
        if (range_of(other).start < range.end && range.start < range_of(other).end)
            return FAIL(err, GPUSUM_BUSY, "these bytes are being written");
    transfer_copy(transfer, call, range);
    return GPUSUM_OK;
}

static void make_ready(struct transfer *transfer)
{
    if (list_empty(&transfer->in_ready))
        list_append(&transfer->thread->ready, &transfer->in_ready);
}

gpusum_status push_copied(struct total_call *call, gpusum_error *err)
{
    struct transfer *transfer = call->transfer;
    const struct request *request = call->arrays.request;
    if (!transfer_copied(call))
        return transfer_expired(err);
    call->thread->changed |= transfer->awaited;
    /* A client that has given up may have written to its block during the copy. */
    if (call->blocks[0] && request->ops->is_abandoned(request)) {
        transfer->spoilt = true;
        make_ready(transfer);
        return transfer_expired(err);
    }
    if (!ranges_add(&transfer->written, range_of(call)))
        return FAIL(err, GPUSUM_BUSY, "too many of its writes have gaps between them");
    if (call->operation == WIRE_WRITE)
        return call_answer(call, nullptr);
    make_ready(transfer);
    return GPUSUM_WAITING;
}

/* Counting it. */

gpusum_status serve_commit(struct total_call *call, gpusum_error *err)
{
    struct standing push;
    gpusum_status status = find_push(call, &push, err);
    if (status || push.counted)
        return status ? status : answer(call, &push);
    struct transfer *transfer = push.transfer;
    if (!transfer)
        return transfer_expired(err);
    transfer->awaited = !list_empty(&transfer->copies);
    if (transfer->awaited)
        return GPUSUM_WAITING;
    uint64_t gap = ranges_first_gap(&transfer->written, 0);
    if (gap < transfer->size)
        return FAIL(err, GPUSUM_EXPIRED, "byte %" PRIu64 " of the push's %zu has not been written",
                    gap, transfer->size);
    make_ready(transfer);
    return GPUSUM_WAITING;
}

/* A push that is spoilt, or has no memory for a receipt, is ended without being folded. Its client
 * then begins it again. */
gpusum_status push_fold(struct transfer *transfer, gpusum_error *err)
{
    struct total *total = transfer->total;
    struct receipt *receipt = transfer->spoilt ? nullptr
                                               : receipts_note(&total->receipts, transfer->sender,
                                                               transfer->sequence, clock_wall());
    gpusum_status status = receipt ? fold_push(total, &transfer->staged, err) : GPUSUM_OK;
    if (status)
        receipt_refuse(receipt, err);
    transfer_end(transfer);
    return status == GPUSUM_DEVICE ? status : GPUSUM_OK;
}
