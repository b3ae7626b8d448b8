#include "client/lib/schedule/in_flight.h"

/* One on its way out, one on a device, one on its way back, and one to spare. */
enum { MOST_FULL_CHUNKS = 4 };

bool in_flight_has_room(const struct lane *lane)
{
    return !lane->hang_up_at && lane->chunk_count < lane->connection->transport->most_chunks &&
           lane->load < MOST_FULL_CHUNKS * backlog_full_chunk(lane->scheduler->settings);
}

static uint32_t milliseconds(nanos time)
{
    return (uint32_t)MIN(time / MILLISECOND, UINT32_MAX);
}

/* Only a step of one chunk changes the job's request, so no two lanes do at once. */
static gpusum_status fill_total(const struct lane *lane, const struct chunk *chunk, nanos wait,
                                struct wire_total *table, gpusum_error *err)
{
    const struct job *job = chunk->jobs[0];
    struct total_request *request = job->total;
    if (request->is_push && push_prepare(job, chunk->count * chunk_framing(chunk).bytes,
                                         lane->connection->transport->shares_memory, err))
        return err->status;
    *table = request->table;
    table->offset += chunk->first;
    if (wire_can_be_cut(job->operation))
        return GPUSUM_OK;
    nanos now = clock_now();
    if (!request->began_at)
        request->began_at = now;
    table->wait_ms = MIN(milliseconds(wait), table->wait_ms);
    table->age_ms = milliseconds(now - request->began_at);
    table->again = request->attempts > 0;
    request->attempts += job->operation == WIRE_BEGIN || job->operation == WIRE_END ? 0 : 1;
    return GPUSUM_OK;
}

static gpusum_status send_chunk(struct lane *lane, struct chunk *chunk, gpusum_error *err)
{
    struct scheduler *scheduler = lane->scheduler;
    const struct job *job = chunk->jobs[0];
    nanos deadline = scheduler_deadline(scheduler, chunk);
    chunk->id = ++lane->last_id;
    struct wire_request request = chunk_request(chunk, scheduler->settings->client_number);
    struct wire_part part;
    struct wire_total total;
    if (job->parts) {
        part = job->parts->first;
        part.offset += chunk->first;
        nanos wait = timeout_wait_at_worker(&scheduler->timeout, deadline);
        if (scheduler->settings->interrupted && chunk_block(chunk, job->spec.operands))
            wait = MIN(wait, WITHDRAWAL_PART_WAIT);
        part.wait_ms = milliseconds(wait);
        request.part = &part;
    } else if (job->total) {
        if (fill_total(lane, chunk, timeout_wait_at_worker(&scheduler->timeout, deadline), &total,
                       err))
            return err->status;
        request.total = &total;
    }
    gpusum_status status =
        lane->connection->transport->send(lane->connection, &request, chunk, deadline, err);
    if (status)
        return status;
    list_append(&lane->chunks, &chunk->link);
    lane->load += chunk->load;
    lane->chunk_count++;
    return GPUSUM_OK;
}

gpusum_status in_flight_fill(struct lane *lane, struct job *only, gpusum_error *err)
{
    struct scheduler *scheduler = lane->scheduler;
    struct chunk *chunk;
    while (in_flight_has_room(lane) && (chunk = scheduler_take(scheduler, lane, only))) {
        gpusum_status status = send_chunk(lane, chunk, err);
        if (!status)
            continue;
        timeout_was_waiting(&scheduler->timeout, scheduler_deadline(scheduler, chunk));
        struct attempt attempt = {lane, CHUNK_OTHER, nullptr};
        if (status == GPUSUM_TIMEOUT || status == GPUSUM_NO_BLOCK)
            scheduler_park(scheduler, chunk, attempt);
        else
            scheduler_settle(scheduler, chunk, attempt, err, nullptr);
        if (status == GPUSUM_TIMEOUT)
            return status;
        if (only) /* a parked chunk is for the lanes' own threads */
            break;
    }
    return GPUSUM_OK;
}

struct chunk *in_flight_find(const struct lane *lane, uint64_t id)
{
    LIST_EACH (struct chunk, chunk, &lane->chunks, link)
        if (chunk->id == id)
            return chunk;
    return nullptr;
}

void in_flight_remove(struct lane *lane, struct chunk *chunk)
{
    list_remove(&chunk->link);
    lane->load -= chunk->load;
    if (--lane->chunk_count == 0)
        lane->hang_up_at = 0;
}

nanos in_flight_deadline(struct lane *lane)
{
    nanos first = NEVER;
    LIST_EACH (struct chunk, chunk, &lane->chunks, link) {
        nanos deadline = scheduler_deadline(lane->scheduler, chunk);
        if (!deadline && !lane->hang_up_at)
            lane->hang_up_at = clock_now() + WITHDRAWAL_GRACE;
        first = MIN(first, deadline ? deadline : lane->hang_up_at);
    }
    return first;
}
