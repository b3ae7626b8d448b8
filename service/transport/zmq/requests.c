#include "service/transport/zmq/requests.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/error.h"
#include "common/sockets.h"
#include "service/observe/log.h"

struct zmq_request {
    struct request request;
    struct requests *requests;
    struct peer *peer;
    int fd;
    uint64_t cookie; /* of the connection that it came on */
    bool delimited, wants_allowance;

    struct link link; /* in `answered` */
    struct wire_reply reply;
    zmq_msg_t body;
    zmq_msg_t *result; /* the frame that result_room gave, or NULL */

    size_t frame_count;
    zmq_msg_t frames[]; /* of the operands */
};

/* A reply's body while libzmq has it. Its client is charged until it is sent or dropped. */
struct lent_body {
    zmq_msg_t body;
    size_t charged;
    _Atomic(struct peer *) peer; /* stored last and loaded first, which publishes the rest */
};

static struct zmq_request *zmq_request_of(const struct request *request)
{
    return CONTAINER_OF(request, struct zmq_request, request);
}

size_t requests_allowance(const struct requests *requests)
{
    return clients_allowance(&requests->context->operations->clients, requests->connections->open);
}

/* Sending. */

static void reply_gone(struct peer *peer, zmq_msg_t *body, size_t charged)
{
    zmq_msg_close(body);
    client_refund(peer->client, charged);
    peer->replies_gone++;
}

static void take_back_body(void *, void *hint)
{
    struct lent_body *lent = hint;
    struct peer *peer = lent->peer;
    reply_gone(peer, &lent->body, lent->charged);
    free(lent);
}

/* False if the reply has to be dropped, for want of memory or of its connection. */
static bool lend_body(struct zmq_request *self, size_t charged, zmq_msg_t *frame)
{
    struct peer *peer = self->peer;
    struct lent_body *lent = peer_has_moved(peer, self->cookie) ? nullptr : malloc(sizeof *lent);
    if (!lent) {
        reply_gone(peer, &self->body, charged);
        return false;
    }
    zmq_msg_init(&lent->body);
    zmq_msg_move(&lent->body, &self->body);
    lent->charged = charged;
    void *data = zmq_msg_data(&lent->body);
    size_t size = zmq_msg_size(&lent->body);
    lent->peer = peer;
    if (zmq_msg_init_data(frame, data, size, take_back_body, lent) == 0)
        return true;
    take_back_body(data, lent);
    return false;
}

/* Frees the operands, and returns the part of the charge that the reply still needs. */
static size_t release_frames(struct zmq_request *self)
{
    size_t charged = self->request.charged;
    if (self->reply.status == GPUSUM_DEVICE)
        return charged;
    for (size_t i = 0; i < self->frame_count; i++)
        zmq_msg_close(&self->frames[i]);
    size_t kept =
        self->reply.status ? 0 : MIN(charged, wire_overhead(0) + zmq_msg_size(&self->body));
    client_refund(self->request.client, charged - kept);
    return kept;
}

static void send_reply(struct zmq_request *self)
{
    void *socket = self->requests->socket;
    struct peer *peer = self->peer;
    peer->replies++;
    zmq_msg_t body;
    if (lend_body(self, release_frames(self), &body)) {
        unsigned char header[WIRE_REPLY_SIZE];
        self->reply.allowance = self->wants_allowance ? requests_allowance(self->requests) : 0;
        wire_encode_reply(header, &self->reply);
        zmqx_send_copy(socket, peer->id.data, peer->id.size, true);
        if (self->delimited)
            zmqx_send_copy(socket, "", 0, true);
        zmqx_send_copy(socket, header, sizeof header, true);
        zmqx_send(socket, &body, false);
    }
    if (self->reply.status != GPUSUM_DEVICE)
        free(self);
}

void requests_send_answered(struct requests *requests)
{
    struct link answered;
    list_init(&answered);
    eventfd_read(requests->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&requests->lock);
    list_splice(&answered, &requests->answered);
    pthread_mutex_unlock(&requests->lock);
    LIST_EACH (struct zmq_request, request, &answered, link)
        send_reply(request);
}

/* What the operations call. */

/* An operand's frame is already allocated and in the cache. Otherwise the spare one is used. */
static char *result_room(struct request *request, size_t size)
{
    struct zmq_request *self = zmq_request_of(request);
    zmq_msg_t *frame = &self->frames[0];
    if (zmq_msg_size(frame) != size) {
        frame = &self->frames[self->frame_count - 1];
        if (zmq_msg_init_size(frame, size)) {
            zmq_msg_init(frame);
            return nullptr;
        }
    }
    self->result = frame;
    return zmq_msg_data(frame);
}

static void release_shared(void *, void *shared)
{
    shared_bytes_release(shared);
}

static void reply(struct request *request, const struct reply *reply)
{
    struct zmq_request *self = zmq_request_of(request);
    struct requests *requests = self->requests;
    self->reply.status = reply->status;
    self->reply.element = reply->element;
    if (self->result && reply->body == zmq_msg_data(self->result))
        zmq_msg_move(&self->body, self->result);
    else if (reply->shared && !zmq_msg_init_data(&self->body, reply->shared->data, reply->size,
                                                 release_shared, reply->shared))
        shared_bytes_hold(reply->shared);
    else if (zmq_msg_init_size(&self->body, reply->size))
        zmq_msg_init(&self->body);
    else
        memcpy(zmq_msg_data(&self->body), reply->body, reply->size);

    if (pthread_equal(pthread_self(), requests->thread)) {
        send_reply(self);
        return;
    }
    pthread_mutex_lock(&requests->lock);
    if (list_empty(&requests->answered))
        eventfd_write(requests->wake_fd, 1);
    list_append(&requests->answered, &self->link);
    pthread_mutex_unlock(&requests->lock);
}

static bool is_abandoned(const struct request *request)
{
    const struct zmq_request *self = zmq_request_of(request);
    return !self->cookie || socket_cookie(self->fd) != self->cookie;
}

static void welcome(const struct request *request, struct wire_welcome *welcome)
{
    const struct zmq_request *self = zmq_request_of(request);
    if (socket_peer_is_local(self->peer->fd)) {
        *welcome = self->requests->context->listeners->welcome;
        welcome->client_port = socket_peer_port(self->peer->fd);
    }
}

static const struct request_ops ops = {
    .transport = "socket",
    .frame_memory = IN_ORDINARY_MEMORY,
    .may_lose_replies = true,
    .result_room = result_room,
    .reply = reply,
    .is_abandoned = is_abandoned,
    .welcome = welcome,
};

/* Receiving. */

/* A result takes room of its own unless it goes to a block, or over an operand's frame. */
static size_t cost_of(const struct wire_request *wire, size_t operand_frames)
{
    const struct sum_spec *spec = &wire->spec;
    if (!wire->data)
        return wire->total ? wire_overhead(1) : 0;
    size_t cost = wire_overhead(spec->operands), result = wire->count * type_size(spec->out_type);
    for (size_t i = 0; i < operand_frames; i++)
        cost += wire->data[i].size;
    struct wire_place out = wire_place(wire, spec->operands);
    bool has_room = !wire_has_result(wire->operation) || wire_token_set(&out.token) ||
                    (operand_frames && wire->data->size == result);
    return cost + (has_room ? 0 : result);
}

/* Moves the operands' frames, which are the message's last, into a request with one to spare. */
static struct zmq_request *request_new(struct message *message, size_t operand_frames)
{
    struct zmq_request *self = calloc(1, sizeof *self + (operand_frames + 1) * sizeof(zmq_msg_t));
    if (!self)
        return nullptr;
    zmq_msg_init(&self->body);
    self->frame_count = operand_frames + 1;
    for (size_t i = 0; i < self->frame_count; i++)
        zmq_msg_init(&self->frames[i]);
    for (size_t i = 0, from = message->count - operand_frames; i < operand_frames; i++, from++) {
        zmq_msg_move(&self->frames[i], &message->frames[from]);
        message->views[from].data = zmq_msg_data(&self->frames[i]); /* a tiny one has moved */
    }
    return self;
}

/* A client with a number has other connections, or can make them: "draining" makes it give up this
 * one. A plain client is to try again on the one that it has. */
static gpusum_status no_room(const struct stats *stats, const struct wire_request *wire,
                             gpusum_error *err)
{
    gpusum_status status = wire->client ? GPUSUM_DRAINING : GPUSUM_BUSY;
    return FAIL(err, status,
                "the worker has no room: all its %zu connections are at work (limits.connections)",
                (size_t)stats->connections.limit);
}

void requests_take(struct requests *requests, struct message *message, nanos now)
{
    struct wire_request wire;
    union wire_table table;
    gpusum_error err;
    gpusum_status status = wire_decode_request(&wire, message->views, message->count, &table, &err);
    bool has_arrays = !status && wire.data;
    size_t operand_frames = has_arrays ? (size_t)(message->views + message->count - wire.data) : 0;
    struct zmq_request *self = request_new(message, operand_frames);
    struct peer *peer = self ? peers_find(requests->peers, message, wire.client) : nullptr;
    if (!peer) {
        log_limited(LOG_LEVEL_ERROR, "dropped a request: out of memory");
        for (size_t i = 0; self && i < operand_frames; i++)
            zmq_msg_close(&self->frames[i]);
        free(self);
        return;
    }
    self->request =
        (struct request){&ops, peer->client, .cost = status ? 0 : cost_of(&wire, operand_frames)};
    self->requests = requests;
    self->peer = peer;
    self->fd = peer->fd;
    self->cookie = peer->cookie;
    self->delimited = message->delimited;
    self->wants_allowance = wire.client;
    self->reply.id = wire.id;

    const struct transport_context *context = requests->context;
    if (!connections_heard(requests->connections, message->fd, peer->cookie, wire.client,
                           message->bytes, now))
        status = no_room(context->stats, &wire, &err);
    if (status)
        operations_refuse(context->operations, &self->request, &err);
    else
        operations_serve(context->operations, &self->request, &wire);
}
