/* Requests and replies through a channel, which protocol/channel.h describes.
 *
 * The lane's thread copies ordinary arrays in and out. So the worker never touches them, and a
 * chunk that is lost can be sent again. */
#include <stdlib.h>
#include <sys/mman.h>

#include "client/lib/transport/transport.h"
#include "common/error.h"
#include "common/pages.h"
#include "protocol/channel.h"
#include "protocol/names.h"

struct shm_connection {
    struct connection connection;
    struct channel_memory *memory;
    int session;
    bool ended;
    struct sent {
        bool awaited, withdrawn;
        uint64_t id;
    } sent[CHANNEL_MAILBOXES];
};

static struct shm_connection *self_of(const struct connection *connection)
{
    return CONTAINER_OF(connection, struct shm_connection, connection);
}

/* Touching the pages here makes them count as this process's memory, and not as the worker's. That
 * takes milliseconds, so it first asks whether there is room. */
static gpusum_status open_channel(struct shm_connection *self, struct route *route,
                                  gpusum_error *err)
{
    const struct settings *settings = route->settings;
    nanos deadline = session_short_deadline(settings);
    struct session_request request = {SESSION_CHANNEL, settings->client_number, .memfd = -1};
    void *memory;
    gpusum_status status;
    if ((status = session_open(nullptr, &route->contact, request, deadline, route->stop_fd, err)) ||
        (status = session_memory(sizeof *self->memory, &request.memfd, &memory, err)))
        return status;
    self->memory = memory;
    madvise(memory, sizeof *self->memory, MADV_DONTFORK);
    pages_populate_huge(memory, sizeof *self->memory);
    status = session_open(&self->session, &route->contact, request, deadline, route->stop_fd, err);
    close(request.memfd);
    return status;
}

static void free_connection(struct connection *connection)
{
    struct shm_connection *self = self_of(connection);
    if (self->memory)
        munmap(self->memory, sizeof *self->memory);
    close_if_open(self->session);
    free(self);
}

static gpusum_status open_connection(struct connection **connection, struct route *route,
                                     gpusum_error *err)
{
    struct shm_connection *self = malloc(sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *self = (struct shm_connection){{&shm_transport, route}, .session = -1};
    gpusum_status status = open_channel(self, route, err);
    if (status)
        free_connection(&self->connection);
    else
        *connection = &self->connection;
    return status;
}

/* Sending. */

static uint64_t capacity(const struct sum_spec *spec, struct framing framing)
{
    return channel_capacity(spec, framing.operands, framing.result);
}

static gpusum_status write_places(struct route *route, const struct chunk *chunk,
                                  struct wire_place *places, nanos deadline, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i <= chunk->jobs[0]->spec.operands; i++) {
        struct block *block = chunk_block(chunk, i);
        places[i] = (struct wire_place){0};
        if (block) {
            places[i].offset = (uint64_t)(chunk_start(chunk, i) - block->data);
            status =
                block_token(route->blocks, block, &route->contact, deadline, &places[i].token, err);
        }
    }
    return status;
}

static gpusum_status write_arrays(struct shm_connection *self, unsigned index,
                                  const struct chunk *chunk, struct wire_request *request,
                                  nanos deadline, gpusum_error *err)
{
    const struct sum_spec *spec = &request->spec;
    struct channel_tables *tables = &self->memory->tables[index];
    struct framing framing = chunk_framing(chunk);
    if (request->part && framing.bytes && chunk->count > capacity(spec, framing))
        return FAIL(err, GPUSUM_LOST,
                    "the worker that lent the GPU block has gone in the middle of the all-reduce");
    if (framing.operands < spec->operands || framing.result < wire_has_result(request->operation)) {
        request->places = tables->places;
        if (write_places(self->connection.route, chunk, tables->places, deadline, err))
            return err->status;
    }
    struct wire_frame table = wire_table_of(request);
    if (table.size)
        memcpy(&tables->table, table.data, table.size);
    if (spec->types)
        memcpy(self->memory->types[index], spec->types, spec->operands);
    char *frame = self->memory->frames[index];
    for (unsigned i = 0; i < spec->operands; i++) {
        if (!chunk_block(chunk, i)) {
            if (chunk_gather(chunk, i, frame, false, err))
                return err->status;
            frame += channel_stride(chunk->count * type_size(sum_type_of(spec, i)));
        }
    }
    return GPUSUM_OK;
}

static gpusum_status send_request(struct connection *connection, const struct wire_request *request,
                                  struct chunk *chunk, nanos deadline, gpusum_error *err)
{
    struct shm_connection *self = self_of(connection);
    unsigned index = 0;
    while (self->sent[index].awaited) /* one is free, by `most_chunks` */
        index++;
    struct wire_request header = *request;
    if (chunk && write_arrays(self, index, chunk, &header, deadline, err))
        return err->status;
    struct mailbox *mailbox = &self->memory->mailboxes[index];
    wire_encode_request(mailbox->header, &header);
    self->sent[index] = (struct sent){.awaited = true, .id = request->id};
    channel_pass(mailbox, MAILBOX_SENT, &self->memory->worker_asleep, self->session);
    return GPUSUM_OK;
}

/* Receiving. */

/* The mailbox with the oldest request that is answered, or -1. */
static int find_answer(const struct shm_connection *self)
{
    int found = -1;
    for (int i = 0; i < CHANNEL_MAILBOXES; i++)
        if (self->sent[i].awaited && self->memory->mailboxes[i].state == MAILBOX_ANSWERED &&
            (found < 0 || self->sent[i].id < self->sent[found].id))
            found = i;
    return found;
}

static bool has_news(const struct connection *connection)
{
    const struct shm_connection *self = self_of(connection);
    return find_answer(self) >= 0 || self->ended || self->memory->closed;
}

/* The replies that came before the end still count. */
static enum news receive(struct connection *connection, struct incoming *incoming,
                         gpusum_error *err)
{
    struct shm_connection *self = self_of(connection);
    bool ended = self->ended || self->memory->closed;
    int index = find_answer(self);
    if (index < 0) {
        if (ended)
            error_set(err, GPUSUM_TIMEOUT, "the connection was lost");
        return ended ? THE_END : NO_NEWS;
    }
    self->sent[index].awaited = false;
    gpusum_status status =
        channel_read_reply(self->memory, (unsigned)index, &incoming->reply, &incoming->body, err);
    if (!status && incoming->reply.id != self->sent[index].id)
        status = FAIL(err, GPUSUM_PROTOCOL, "its id is not its request's");
    if (status)
        error_set(err, GPUSUM_PROTOCOL, "bad reply: %s", err->message);
    return status ? THE_END : A_REPLY;
}

static void wait_for_news(struct connection *connection, struct pollfd others[2], nanos deadline)
{
    struct shm_connection *self = self_of(connection);
    struct pollfd fds[] = {others[0], others[1], {self->session, POLLIN, 0}};
    self->memory->client_asleep = true;
    if (!has_news(connection))
        poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline));
    self->memory->client_asleep = false;
    others[0] = fds[0];
    others[1] = fds[1];
    self->ended |= fds[2].revents && !channel_drain(self->session);
}

/* Ending. A request that the worker has not yet taken is withdrawn, and then it never will be. */

static void hang_up(struct connection *connection)
{
    struct shm_connection *self = self_of(connection);
    for (int i = 0; i < CHANNEL_MAILBOXES; i++)
        self->sent[i].withdrawn =
            self->sent[i].awaited && channel_claim(&self->memory->mailboxes[i], MAILBOX_EMPTY);
    self->memory->client_left = true;
    session_end(self->session, 0, -1);
}

static enum exposure exposure(struct connection *connection, const struct chunk *chunk,
                              nanos deadline)
{
    struct shm_connection *self = self_of(connection);
    for (int i = 0; i < CHANNEL_MAILBOXES; i++)
        if (self->sent[i].withdrawn && self->sent[i].id == chunk->id)
            return UNTOUCHED;
    return session_end(self->session, deadline, connection->route->stop_fd) ? MAY_HAVE_WRITTEN
                                                                            : MAY_STILL_WRITE;
}

const struct transport shm_transport = {
    .most_chunks = CHANNEL_MAILBOXES,
    .shares_memory = true,
    .capacity = capacity,
    .open = open_connection,
    .send = send_request,
    .receive = receive,
    .has_news = has_news,
    .wait = wait_for_news,
    .hang_up = hang_up,
    .exposure = exposure,
    .free = free_connection,
};
