#include "client/lib/schedule/outcomes.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/schedule/in_flight.h"
#include "common/error.h"

gpusum_status reply_error(const struct incoming *incoming, gpusum_error *err)
{
    int length = (int)MIN(incoming->body.size, sizeof err->message);
    return FAIL(err, incoming->reply.status, "%.*s", length, (const char *)incoming->body.data);
}

static gpusum_status check_reply(struct lane *lane, struct chunk *chunk,
                                 const struct incoming *incoming, gpusum_error *err)
{
    if (!chunk)
        return FAIL(err, GPUSUM_PROTOCOL, "its id, %" PRIu64 ", is of no request in flight",
                    incoming->reply.id);
    struct wire_request request = chunk_request(chunk, 0);
    if (wire_check_reply(&incoming->reply, incoming->body.size, &request,
                         !chunk_framing(chunk).result, err))
        return GPUSUM_PROTOCOL;
    const struct transport *transport = lane->connection->transport;
    if (transport->release && !transport->release(lane->connection, chunk))
        return FAIL(err, GPUSUM_PROTOCOL, "it came before the request was sent");
    return GPUSUM_OK;
}

static void succeed(struct lane *lane, struct chunk *chunk, const struct incoming *incoming)
{
    enum wire_operation operation = chunk->jobs[0]->operation;
    gpusum_error outcome;
    error_clear(&outcome);
    char *text = nullptr;
    if (chunk_framing(chunk).result)
        chunk_scatter(chunk, incoming->body.data, &outcome);
    else if (chunk->jobs[0]->total && incoming->body.size)
        memcpy(&chunk->jobs[0]->total->facts, incoming->body.data, incoming->body.size);
    if (operation == WIRE_INFO && !(text = strndup(incoming->body.data, incoming->body.size)))
        error_set(&outcome, GPUSUM_SYSTEM, "out of memory");
    struct attempt attempt = {lane, wire_has_arrays(operation) ? CHUNK_ANSWERED : CHUNK_OTHER,
                              &incoming->reply};
    scheduler_settle(lane->scheduler, chunk, attempt, &outcome, text);
}

/* The job keeps the message of its first chunk that fails so. Every rank that is alive has sent
 * that one, whereas some may not have come to the later ones. */
static bool gives_up_on_ranks(struct lane *lane, struct chunk *chunk,
                              const struct wire_reply *reply, gpusum_error *err)
{
    struct scheduler *scheduler = lane->scheduler;
    if (!chunk->jobs[0]->parts || reply->status != GPUSUM_BUSY ||
        !timeout_is_near(&scheduler->timeout, scheduler_deadline(scheduler, chunk)))
        return false;
    error_set(err, GPUSUM_TIMEOUT, "no progress within %g s: %s: %s",
              seconds(scheduler->settings->timeout), lane->route.endpoint->name, err->message);
    err->element = chunk->first;
    scheduler_settle(scheduler, chunk, (struct attempt){lane, CHUNK_REFUSED, reply}, err, nullptr);
    return true;
}

static gpusum_status fail_or_retry(struct lane *lane, struct chunk *chunk,
                                   const struct wire_reply *reply, gpusum_error *err)
{
    gpusum_status status = reply->status;
    if (gives_up_on_ranks(lane, chunk, reply, err))
        return GPUSUM_OK;
    for (unsigned i = 0; status == GPUSUM_NO_BLOCK && i <= chunk->jobs[0]->spec.operands; i++)
        if (chunk_block(chunk, i))
            block_check_session(chunk_block(chunk, i));
    if (status == GPUSUM_BUSY || status == GPUSUM_NO_BLOCK || status == GPUSUM_DRAINING) {
        scheduler_park(lane->scheduler, chunk, (struct attempt){lane, CHUNK_REFUSED, reply});
        return err->status = status == GPUSUM_DRAINING ? GPUSUM_DRAINING : GPUSUM_BUSY;
    }
    if (status == GPUSUM_LIMIT && backlog_can_halve(chunk)) {
        scheduler_park(lane->scheduler, chunk, (struct attempt){lane, CHUNK_TOO_LARGE, reply});
        return GPUSUM_OK;
    }
    error_set(err, status, "%s: %s", lane->route.endpoint->name, err->message);
    err->element = reply->element;
    struct attempt attempt = {lane, status == GPUSUM_RANGE ? CHUNK_ANSWERED : CHUNK_OTHER, reply};
    scheduler_settle(lane->scheduler, chunk, attempt, err, nullptr);
    return GPUSUM_OK;
}

gpusum_status outcome_of_reply(struct lane *lane, const struct incoming *incoming,
                               gpusum_error *err)
{
    struct chunk *chunk = in_flight_find(lane, incoming->reply.id);
    if (check_reply(lane, chunk, incoming, err))
        return FAIL(err, GPUSUM_PROTOCOL, "bad reply: %s", err->message);
    if (incoming->reply.status && reply_error(incoming, err) == GPUSUM_DEVICE)
        return GPUSUM_DEVICE; /* it may be half done, just like a lost one */
    in_flight_remove(lane, chunk);
    if (incoming->reply.status)
        return fail_or_retry(lane, chunk, &incoming->reply, err);
    succeed(lane, chunk, incoming);
    return GPUSUM_OK;
}

static enum exposure find_exposure(struct lane *lane, const struct chunk *chunk, nanos lost_at)
{
    struct block *out = chunk_block(chunk, chunk->jobs[0]->spec.operands);
    if (!out)
        return UNTOUCHED;
    nanos deadline = scheduler_deadline(lane->scheduler, chunk);
    if (!deadline)
        deadline = lost_at + WITHDRAWAL_STOP;
    enum exposure exposure =
        lane->connection->transport->exposure(lane->connection, chunk, deadline);
    timeout_was_waiting(&lane->scheduler->timeout, deadline);
    if (exposure == MAY_STILL_WRITE)
        out->unsafe = true;
    return exposure;
}

/* GPUSUM_OK if a lost chunk may be sent again. */
static gpusum_status check_repeatable(struct lane *lane, const struct chunk *chunk, nanos lost_at,
                                      const gpusum_error *cause, gpusum_error *err)
{
    const char *name = lane->route.endpoint->name;
    enum exposure exposure = find_exposure(lane, chunk, lost_at);
    if (cause->status == GPUSUM_PROTOCOL)
        return FAIL(err, GPUSUM_PROTOCOL, "%s: %s", name, cause->message);
    if (exposure == MAY_STILL_WRITE)
        return FAIL(err, GPUSUM_TIMEOUT, "%s: %s", name, cause->message);
    if (exposure == MAY_HAVE_WRITTEN && job_adds_in_shared_place(chunk->jobs[0]))
        return FAIL(err, GPUSUM_LOST,
                    "%s: %s; a sum in place in shared memory is not sent again, as it could add "
                    "twice",
                    name, cause->message);
    return GPUSUM_OK;
}

static void lose(struct lane *lane, struct chunk *chunk, nanos lost_at, const gpusum_error *cause)
{
    struct attempt attempt = {lane, CHUNK_LOST, nullptr};
    in_flight_remove(lane, chunk);
    gpusum_error err;
    if (check_repeatable(lane, chunk, lost_at, cause, &err))
        scheduler_settle(lane->scheduler, chunk, attempt, &err, nullptr);
    else
        scheduler_park(lane->scheduler, chunk, attempt);
}

/* Withdrawn chunks go first, since any other may wait for its worker until the timeout. */
void outcome_of_loss(struct lane *lane, const gpusum_error *cause)
{
    nanos now = clock_now();
    LIST_EACH (struct chunk, chunk, &lane->chunks, link)
        if (scheduler_is_withdrawn(lane->scheduler, chunk->jobs[0]))
            lose(lane, chunk, now, cause);
    LIST_EACH (struct chunk, chunk, &lane->chunks, link)
        lose(lane, chunk, now, cause);
}
