#include "service/transport/zmq/router.h"

#include <errno.h>
#include <string.h>

#include "common/error.h"
#include "service/observe/log.h"

/* libzmq drops a connection without a word at this, so it is far enough above WIRE_MAX_FRAME for a
 * near miss to get an error. */
#define HARD_FRAME_LIMIT (4 * WIRE_MAX_FRAME)

enum { HANDSHAKE_MS = 5000 };

/* What CURVE adds to a frame. */
enum { CURVE_FRAMING = 33 };

/* The frames of a ZAP request, as ZeroMQ's RFC 27 has them for CURVE. */
enum {
    ZAP_VERSION,
    ZAP_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_ROUTE,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAMES
};

/* Without a ZAP handler CURVE admits any key, so the handler comes before any listener. */
static bool require_keys(struct router *router, const struct key *secret)
{
    return (router->zap = zmqx_socket(router->context, ZMQ_REP)) &&
           zmq_bind(router->zap, "inproc://zeromq.zap.01") == 0 &&
           zmqx_set(router->socket, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(router->socket, ZMQ_CURVE_SECRETKEY, secret, sizeof *secret) == 0;
}

/* Without a handover, libzmq would keep for ever all that a second client with the same routing id
 * sent. */
static bool open_sockets(struct router *router, const struct config *config)
{
    unsigned threads = config->io_threads ? config->io_threads : clamp(host_cores() / 2, 2, 8);
    int64_t frame_limit = HARD_FRAME_LIMIT;
    return (router->context = zmq_ctx_new()) &&
           zmq_ctx_set(router->context, ZMQ_IO_THREADS, (int)threads) == 0 &&
           (router->socket = zmqx_socket(router->context, ZMQ_ROUTER)) &&
           zmq_setsockopt(router->socket, ZMQ_MAXMSGSIZE, &frame_limit, sizeof frame_limit) == 0 &&
           zmqx_set(router->socket, ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS) &&
           zmqx_set(router->socket, ZMQ_ROUTER_HANDOVER, 1) && zmqx_keep_alive(router->socket) &&
           (router->monitor = zmqx_monitor(router->context, router->socket,
                                           ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED)) &&
           (!config->security.key || require_keys(router, &config->security.secret));
}

gpusum_status router_open(struct router *router, const struct config *config,
                          struct listeners *listeners, gpusum_error *err)
{
    *router = (struct router){0};
    if (!open_sockets(router, config))
        return FAIL(err, GPUSUM_SYSTEM, "cannot set up ZeroMQ: %s", zmq_strerror(errno));
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->items[i];
        if (!zmqx_set(router->socket, ZMQ_USE_FD, listener->fd) ||
            zmq_bind(router->socket, listener->endpoint))
            return FAIL(err, GPUSUM_SYSTEM, "cannot listen on %s: %s", listener->endpoint,
                        zmq_strerror(errno));
        listener->fd = -1;
    }
    return GPUSUM_OK;
}

void router_close(struct router *router)
{
    if (!router->context)
        return;
    zmqx_unmonitor(router->socket, router->monitor);
    zmq_close(router->socket);
    zmq_close(router->zap);
    zmqx_end(router->context);
}

static bool key_is_allowed(zmq_msg_t *key, const struct security_config *security)
{
    struct key offered;
    bool allowed = false;
    if (zmq_msg_size(key) != 32 || !zmq_z85_encode(offered.z85, zmq_msg_data(key), 32))
        return false;
    for (size_t i = 0; i < security->clients.count; i++)
        allowed |= strcmp(offered.z85, security->client_keys[i].z85) == 0;
    if (!allowed)
        log_limited(LOG_LEVEL_WARNING, "refused a client whose key is not in security.clients: %s",
                    offered.z85);
    return allowed;
}

unsigned router_check_keys(struct router *router, const struct security_config *security)
{
    unsigned refused = 0;
    zmq_msg_t frame, id;
    zmq_msg_init(&frame);
    while (zmqx_receive(router->zap, &frame)) {
        bool allowed = false;
        zmq_msg_init(&id);
        for (int index = ZAP_ID; zmq_msg_more(&frame) && zmqx_receive(router->zap, &frame); index++)
            if (index == ZAP_ID)
                zmq_msg_copy(&id, &frame);
            else if (index == ZAP_KEY)
                allowed = key_is_allowed(&frame, security);
        refused += !allowed;

        zmqx_send_copy(router->zap, "1.0", 3, true);
        zmqx_send(router->zap, &id, true);
        zmqx_send_copy(router->zap, allowed ? "200" : "400", 3, true);
        zmqx_send_copy(router->zap, "", 0, true);  /* text */
        zmqx_send_copy(router->zap, "", 0, true);  /* user */
        zmqx_send_copy(router->zap, "", 0, false); /* metadata */
    }
    zmq_msg_close(&frame);
    return refused;
}

static size_t bytes_on_wire(const struct router *router, size_t frame_size)
{
    size_t size = frame_size + (router->zap ? CURVE_FRAMING : 0);
    return size + (size > UINT8_MAX ? 9 : 2);
}

bool router_receive(struct router *router, struct message *message)
{
    zmq_msg_init(&message->routing_id);
    if (!zmqx_receive(router->socket, &message->routing_id))
        return false;
    message->fd = -1;
    message->delimited = false;
    message->count = message->bytes = 0;

    /* ZeroMQ delivers a message whole or not at all, so the other frames are there. */
    for (bool more = true; more;) {
        zmq_msg_t surplus;
        bool kept = message->count < WIRE_MAX_FRAMES;
        zmq_msg_t *frame = kept ? &message->frames[message->count] : &surplus;
        zmq_msg_init(frame);
        more = zmqx_receive(router->socket, frame) && zmq_msg_more(frame);
        size_t size = zmq_msg_size(frame);
        message->bytes += bytes_on_wire(router, size);
        if (!message->count)
            message->fd = zmq_msg_get(frame, ZMQ_SRCFD);

        bool delimiter = !size && !message->count && !message->delimited;
        if (kept && !delimiter)
            message->views[message->count] = (struct wire_frame){zmq_msg_data(frame), size};
        else
            zmq_msg_close(frame);
        message->delimited |= delimiter;
        message->count += !delimiter;
    }
    return true;
}

void message_close(struct message *message)
{
    zmq_msg_close(&message->routing_id);
    for (size_t i = 0; i < MIN(message->count, WIRE_MAX_FRAMES); i++)
        zmq_msg_close(&message->frames[i]);
}
