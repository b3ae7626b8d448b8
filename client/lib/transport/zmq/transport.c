/* Requests and replies as ZeroMQ messages. Large operands are lent straight from the caller's
 * arrays. */
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/transport/transport.h"
#include "client/lib/transport/zmq/dealer.h"
#include "common/error.h"
#include "common/packet.h"
#include "common/sockets.h"
#include "common/zmqx.h"
#include "protocol/names.h"

/* libzmq copies smaller frames into its batch anyway. */
constexpr size_t LEND_FROM = 8 * KIB;

/* A worker hangs up without a word on a client that has its key wrong, but so does a dying one.
 * So only a run of those, before any worker has answered, is blamed on the key. */
enum { CUT_HANDSHAKES_TO_BLAME_KEY = 4 };

/* Room for the operands of a scattered chunk. Fresh ones would be faulted in page by page, which
 * costs more than filling them, so they are kept. */
struct pack_buffer {
    struct link link;
    size_t size;
    char bytes[];
};

struct zmq_connection {
    struct connection connection;
    struct dealer dealer;
    bool monitor_due;
    enum ending ending;
    zmq_msg_t body; /* of the last reply */
    struct link spare_buffers, used_buffers;
};

static struct zmq_connection *self_of(const struct connection *connection)
{
    return CONTAINER_OF(connection, struct zmq_connection, connection);
}

static gpusum_status open_connection(struct connection **connection, struct route *route,
                                     gpusum_error *err)
{
    struct zmq_connection *self = malloc(sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *self = (struct zmq_connection){{&zmq_transport, route}, .monitor_due = true};
    gpusum_status status = dealer_open(&self->dealer, route->settings, route->endpoint,
                                       route->address, route->dialling, err);
    if (status) {
        free(self);
        return status;
    }
    zmq_msg_init(&self->body);
    list_init(&self->spare_buffers);
    list_init(&self->used_buffers);
    *connection = &self->connection;
    return GPUSUM_OK;
}

/* Sending. A frame that libzmq refuses shows later, as the end of the connection. */

static uint64_t capacity(const struct sum_spec *spec, struct framing)
{
    return WIRE_MAX_FRAME / type_size(spec->out_type);
}

static struct pack_buffer *take_buffer(struct zmq_connection *self, size_t size)
{
    struct pack_buffer *buffer = nullptr;
    if (!list_empty(&self->spare_buffers)) {
        buffer = CONTAINER_OF(self->spare_buffers.prev, struct pack_buffer, link);
        list_remove(&buffer->link);
    }
    if (!buffer || buffer->size < size) {
        free(buffer);
        size = MAX(size, 2 * self->connection.route->settings->chunk_size);
        if ((buffer = malloc(sizeof *buffer + size)))
            buffer->size = size;
    }
    if (buffer)
        list_append(&self->used_buffers, &buffer->link);
    return buffer;
}

static void give_back(void *, void *hint)
{
    struct chunk *chunk = hint;
    chunk->lent--;
}

static size_t operand_bytes(const struct chunk *chunk, unsigned index)
{
    return chunk->count * type_size(sum_type_of(&chunk->jobs[0]->spec, index));
}

static void send_operand(void *socket, struct chunk *chunk, char *data, size_t bytes, bool more)
{
    zmq_msg_t frame;
    if (bytes >= LEND_FROM && zmq_msg_init_data(&frame, data, bytes, give_back, chunk) == 0) {
        chunk->lent++;
        zmqx_send(socket, &frame, more);
    } else {
        zmqx_send_copy(socket, data, bytes, more);
    }
}

static void spare_buffer(struct zmq_connection *self, struct pack_buffer *buffer)
{
    list_remove(&buffer->link);
    list_append(&self->spare_buffers, &buffer->link);
}

static gpusum_status gather(struct zmq_connection *self, struct chunk *chunk, gpusum_error *err)
{
    const struct sum_spec *spec = &chunk->jobs[0]->spec;
    struct pack_buffer *buffer = chunk->buffer =
        take_buffer(self, chunk->count * sum_operand_bytes(spec));
    if (!buffer)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    char *to = buffer->bytes;
    for (unsigned i = 0; i < spec->operands; to += operand_bytes(chunk, i++)) {
        if (chunk_gather(chunk, i, to, true, err)) {
            spare_buffer(self, buffer);
            return err->status;
        }
    }
    return GPUSUM_OK;
}

static void send_operands(void *socket, struct chunk *chunk)
{
    struct pack_buffer *buffer = chunk->buffer;
    unsigned operands = chunk->jobs[0]->spec.operands;
    size_t offset = 0;
    for (unsigned i = 0; i < operands; offset += operand_bytes(chunk, i++))
        send_operand(socket, chunk, buffer ? buffer->bytes + offset : chunk_start(chunk, i),
                     operand_bytes(chunk, i), i + 1 < operands);
}

static gpusum_status send_request(struct connection *connection, const struct wire_request *request,
                                  struct chunk *chunk, nanos, gpusum_error *err)
{
    struct zmq_connection *self = self_of(connection);
    void *socket = self->dealer.socket;
    const struct sum_spec *spec = &request->spec;
    if (chunk)
        chunk->buffer = nullptr;
    if (chunk && chunk_is_scattered(chunk) && gather(self, chunk, err))
        return err->status;
    unsigned char header[WIRE_REQUEST_SIZE];
    wire_encode_request(header, request);
    struct wire_frame table = wire_table_of(request);
    zmqx_send_copy(socket, header, sizeof header, table.size || spec->operands);
    if (table.size)
        zmqx_send_copy(socket, table.data, table.size, spec->operands > 0);
    if (spec->types)
        zmqx_send_copy(socket, spec->types, spec->operands, true);
    if (chunk)
        send_operands(socket, chunk);
    return GPUSUM_OK;
}

/* A worker answers only what it has read whole, so libzmq's thread is at most a moment behind. */
static bool release(struct connection *connection, struct chunk *chunk)
{
    for (int tries = 0; chunk->lent && tries < 1000; tries++)
        usleep(100);
    if (chunk->buffer && !chunk->lent)
        spare_buffer(self_of(connection), chunk->buffer);
    return !chunk->lent;
}

/* Receiving. */

static void check_monitor(struct zmq_connection *self)
{
    if (self->ending == NOT_ENDED)
        self->ending = dealer_ending(&self->dealer);
    self->monitor_due = false;
}

static void explain_ending(struct route *route, enum ending ending, gpusum_error *err)
{
    bool curve = route->settings->curve;
    route->handshakes_cut = ending == HUNG_UP_IN_HANDSHAKE ? route->handshakes_cut + 1 : 0;
    if (!curve && route->handshakes_cut == CUT_HANDSHAKES_TO_BLAME_KEY &&
        dealer_finds_curve(route->endpoint, route->address)) {
        ending = OTHER_SECURITY;
        route->handshakes_cut = 0;
    }
    if (curve && !*route->reached && route->handshakes_cut >= CUT_HANDSHAKES_TO_BLAME_KEY)
        error_set(err, GPUSUM_DENIED,
                  "it hangs up on the key exchange: the worker key is not its public key, it has "
                  "no security.key, or a balancer there has no worker");
    else if (!curve && route->handshakes_cut >= CUT_HANDSHAKES_TO_BLAME_KEY)
        error_set(
            err, GPUSUM_TIMEOUT,
            "it hangs up on the handshake: it needs a key, or a balancer there has no worker");
    else if (ending == UNREACHABLE)
        error_set(err, GPUSUM_TIMEOUT, "cannot connect; is gpu-sumd running there?");
    else if (ending == KEY_REFUSED)
        error_set(err, GPUSUM_DENIED, "the worker does not allow this client's key");
    else if (ending == OTHER_SECURITY)
        error_set(err, GPUSUM_DENIED,
                  curve ? "a key was given, but the worker has none and speaks plain text"
                        : "the worker needs a key, and none was given");
    else
        error_set(err, GPUSUM_TIMEOUT, "the connection was lost");
}

static gpusum_status read_reply(struct zmq_connection *self, zmq_msg_t *header,
                                struct incoming *incoming, gpusum_error *err)
{
    struct wire_frame frame = {zmq_msg_data(header), zmq_msg_size(header)};
    if (wire_decode_reply(&incoming->reply, frame, err))
        return FAIL(err, GPUSUM_PROTOCOL, "bad reply: %s", err->message);
    if (!zmq_msg_more(header) || !zmqx_receive(self->dealer.socket, &self->body) ||
        zmq_msg_more(&self->body))
        return FAIL(err, GPUSUM_PROTOCOL, "bad reply: it does not have two frames");
    incoming->body = (struct wire_frame){zmq_msg_data(&self->body), zmq_msg_size(&self->body)};
    return GPUSUM_OK;
}

/* The replies that came before the end still count. */
static enum news receive(struct connection *connection, struct incoming *incoming,
                         gpusum_error *err)
{
    struct zmq_connection *self = self_of(connection);
    zmq_msg_close(&self->body);
    zmq_msg_init(&self->body);
    if (self->monitor_due)
        check_monitor(self);

    zmq_msg_t header;
    zmq_msg_init(&header);
    if (zmqx_receive(self->dealer.socket, &header)) {
        gpusum_status status = read_reply(self, &header, incoming, err);
        zmq_msg_close(&header);
        return status ? THE_END : A_REPLY;
    }
    if (self->ending == NOT_ENDED)
        return NO_NEWS;
    explain_ending(connection->route, self->ending, err);
    return THE_END;
}

/* The socket's descriptor signals only after a receive that found nothing, with no send since. */
static void wait_for_news(struct connection *connection, struct pollfd others[2], nanos deadline)
{
    struct zmq_connection *self = self_of(connection);
    struct pollfd fds[] = {others[0],
                           others[1],
                           {self->dealer.monitor_fd, POLLIN, 0},
                           {self->dealer.socket_fd, POLLIN, 0}};
    poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline));
    others[0] = fds[0];
    others[1] = fds[1];
    self->monitor_due |= fds[2].revents != 0;
}

/* Behind a balancer or a tunnel, the worker sees another port than ours. */
static bool find_contact(struct connection *connection, const struct wire_welcome *welcome)
{
    struct zmq_connection *self = self_of(connection);
    struct route *route = connection->route;
    check_monitor(self); /* which sets `kernel_fd` */
    int fd = self->dealer.kernel_fd;
    const char *path = route->endpoint->path;
    route->contact = (struct contact){
        *welcome, path, path ? packet_peer(fd) : (struct ucred){.uid = welcome->user}};
    return wire_token_set(&welcome->pass) && socket_peer_is_local(fd) &&
           socket_own_port(fd) == welcome->client_port;
}

static void resume(struct connection *connection)
{
    self_of(connection)->monitor_due = true;
}

static uint64_t bytes_moved(const struct connection *connection)
{
    return dealer_bytes_moved(&self_of(connection)->dealer);
}

static void hang_up(struct connection *connection)
{
    zmq_msg_close(&self_of(connection)->body);
    dealer_close(&self_of(connection)->dealer);
}

static void free_connection(struct connection *connection)
{
    struct zmq_connection *self = self_of(connection);
    list_splice(&self->spare_buffers, &self->used_buffers);
    LIST_EACH (struct pack_buffer, buffer, &self->spare_buffers, link)
        free(buffer);
    free(self);
}

const struct transport zmq_transport = {
    .most_chunks = 32,
    .capacity = capacity,
    .open = open_connection,
    .send = send_request,
    .receive = receive,
    .release = release,
    .wait = wait_for_news,
    .resume = resume,
    .bytes_moved = bytes_moved,
    .hang_up = hang_up,
    .find_contact = find_contact,
    .free = free_connection,
};
