#include "service/operations/totals/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "service/observe/log.h"

/* Of pushes for each total, and as many of pulls. That keeps the link to a GPU busy, and the memory
 * the same however many are waiting. */
enum { MOST_AT_ONCE = 16 };

/* Copies this long share one turn on the device. So they end one after another, and each push is
 * folded while the next is copied. */
constexpr size_t LONG_COPY = 16 * MIB;

/* While others wait, a client that has no connection left is given this long to make one. */
constexpr nanos GONE_AFTER = SECOND;

static bool is_for_pull(const struct total_call *call)
{
    return call->operation == WIRE_PULL || call->operation == WIRE_READ;
}

static struct totals_stats *stats_of(const struct totals_thread *thread)
{
    return thread->totals.commons.stats;
}

gpusum_status transfer_find(const struct total_call *call, struct total *total,
                            struct transfer **found, gpusum_error *err)
{
    *found = nullptr;
    LIST_EACH (struct transfer, transfer, &total->transfers, link) {
        if (transfer->sender != call->wire.sender)
            continue;
        if (transfer->sequence < call->wire.sequence && !wire_can_be_cut(call->operation)) {
            transfer_end(transfer);
        } else if (transfer->sequence != call->wire.sequence ||
                   (transfer->is_pull != is_for_pull(call) && call->operation != WIRE_END)) {
            return FAIL(err, GPUSUM_EXPIRED, "its sender is at another push or pull");
        } else {
            transfer->active_at = clock_now();
            *found = transfer;
        }
    }
    return GPUSUM_OK;
}

bool transfer_may_start(const struct total_call *call, const struct total *total)
{
    unsigned alike = 0;
    LIST_EACH (struct transfer, transfer, &total->transfers, link)
        alike += transfer->is_pull == is_for_pull(call);
    return alike < MOST_AT_ONCE && !call->thread->short_of_room;
}

gpusum_status transfer_note_shortage(struct total_call *call, gpusum_status status)
{
    if (status == GPUSUM_WAITING)
        call->thread->short_of_room = call;
    return status;
}

gpusum_status transfer_start(struct total_call *call, struct total *total,
                             const struct staged *staged, size_t size, struct transfer **started,
                             gpusum_error *err)
{
    struct buffers *buffers = &total->commons->buffers;
    struct buffer *buffer;
    if (buffers_take(buffers, total->sums->store, size, false, &buffer, err))
        return transfer_note_shortage(call, err->status);
    struct transfer *transfer = *started = malloc(sizeof *transfer);
    if (!transfer) {
        buffers_give_back(buffers, buffer);
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    }
    *transfer = (struct transfer){.thread = call->thread,
                                  .total = total,
                                  .sender = call->wire.sender,
                                  .sequence = call->wire.sequence,
                                  .client = call->client,
                                  .is_pull = is_for_pull(call),
                                  .active_at = clock_now(),
                                  .staged = *staged,
                                  .size = size};
    transfer->staged.buffer = buffer;
    list_init(&transfer->in_ready);
    list_init(&transfer->copies);
    list_append(&total->transfers, &transfer->link);
    stats_of(call->thread)->transfers++;
    stats_of(call->thread)->host_bytes += layout_footprint(&staged->layout);
    return GPUSUM_OK;
}

gpusum_status transfer_check_range(const struct transfer *transfer, const struct total_call *call,
                                   gpusum_error *err)
{
    uint64_t offset = call->wire.offset;
    if (offset > transfer->size || call->count > transfer->size - offset)
        return FAIL(err, GPUSUM_INVALID,
                    "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of its %zu",
                    call->count, offset, transfer->size);
    return GPUSUM_OK;
}

static void post_again(struct work *work, const gpusum_error *failure)
{
    struct total_call *call = CONTAINER_OF(work, struct total_call, work);
    if (failure) /* the worker is stopping */
        call_refuse(call, failure);
    else
        totals_thread_post(call->thread, call);
}

void transfer_copy(struct transfer *transfer, struct total_call *call, struct range range)
{
    const struct buffer *buffer = transfer->staged.buffer;
    call->transfer = transfer;
    list_append(&transfer->copies, &call->in_transfer);
    call->staged =
        (struct array){buffer->data + range.start, GPUSUM_U8, buffer->store->ops->memory};
    call->items->type = GPUSUM_U8;
    const struct task task = {.spec = {GPUSUM_U8, GPUSUM_U8, .operands = 1},
                              .count = range.end - range.start,
                              .operands = transfer->is_pull ? &call->staged : call->items,
                              .out = transfer->is_pull ? *call->items : call->staged,
                              .kind = TASK_COPY,
                              .device = buffer->store->site.device};
    call->work = (struct work){task, call->thread->operations, .done = post_again};
    work_start(&call->work, task.count >= LONG_COPY ? &call->thread->long_copies
                                                    : &call->arrays.request->client->tasks);
}

static void free_transfer(struct transfer *transfer)
{
    struct totals_thread *thread = transfer->thread;
    list_remove(&transfer->link);
    LIST_EACH (struct total_call, refused, &transfer->copies, in_transfer)
        free(refused);
    stats_of(thread)->transfers--;
    stats_of(thread)->host_bytes -= layout_footprint(&transfer->staged.layout);
    staged_free(&transfer->staged, &thread->totals.commons.buffers);
    free(transfer->written.items);
    free(transfer);
    thread->changed = true;
}

bool transfer_copied(struct total_call *call)
{
    struct transfer *transfer = call->transfer;
    call->transfer = nullptr;
    list_remove(&call->in_transfer);
    transfer->active_at = clock_now();
    if (transfer->total)
        return true;
    if (list_empty(&transfer->copies))
        free_transfer(transfer);
    return false;
}

void transfer_end(struct transfer *transfer)
{
    struct total *total = transfer->total;
    transfer->total = nullptr;
    transfer->thread->changed = true;
    list_remove(&transfer->in_ready);
    list_remove(&transfer->link);
    list_append(&transfer->thread->ended, &transfer->link);
    if (list_empty(&transfer->copies))
        free_transfer(transfer);
    total_clear_if_unused(total);
}

void transfers_end(struct total *total)
{
    LIST_EACH (struct transfer, transfer, &total->transfers, link)
        transfer_end(transfer);
}

static bool has_stalled(const struct transfer *transfer, nanos now)
{
    struct operations *operations = transfer->thread->operations;
    nanos silence = list_empty(&transfer->copies) ? now - transfer->active_at : 0;
    return silence >= operations->config->limits.stall ||
           (silence >= GONE_AFTER && stats_of(transfer->thread)->waiting && transfer->client &&
            !clients_have(&operations->clients, transfer->client));
}

void transfers_sweep(struct total *total, nanos now)
{
    LIST_EACH (struct transfer, transfer, &total->transfers, link) {
        if (!has_stalled(transfer, now))
            continue;
        log_limited(LOG_LEVEL_WARNING, "total '%s': dropped a %s whose client fell silent",
                    total->name, transfer->is_pull ? "pull" : "push");
        total->commons->stats->stalled++;
        transfer_end(transfer);
    }
}

void transfers_close(struct totals_thread *thread)
{
    LIST_EACH (struct total, total, &thread->totals.list, link)
        list_splice(&thread->ended, &total->transfers);
    LIST_EACH (struct transfer, transfer, &thread->ended, link)
        free_transfer(transfer);
}
