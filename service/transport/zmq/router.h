/* The worker's ZeroMQ sockets. The zmq thread owns them. */
#ifndef SERVICE_TRANSPORT_ZMQ_ROUTER_H
#define SERVICE_TRANSPORT_ZMQ_ROUTER_H

#include "common/zmqx.h"
#include "protocol/wire.h"
#include "service/transport/listeners.h"

struct router {
    void *context;
    void *socket;  /* the ROUTER */
    void *monitor; /* reports its connections */
    void *zap;     /* asks whether a client's key is allowed; NULL without CURVE */
};

/* router_close is needed even after a failure. */
gpusum_status router_open(struct router *router, const struct config *config,
                          struct listeners *listeners, gpusum_error *err);

/* No reply may be unsent: libzmq can abort if it is closed in the middle of one. */
void router_close(struct router *router);

/* Answers the questions that wait on the ZAP socket, and returns how many keys it refused. */
unsigned router_check_keys(struct router *router, const struct security_config *security);

struct message {
    zmq_msg_t routing_id;
    int fd;         /* of the connection that it came on; a hint, as descriptors get reused */
    bool delimited; /* it began with an empty frame, so the reply must */
    size_t count;
    size_t bytes;                      /* on the wire */
    zmq_msg_t frames[WIRE_MAX_FRAMES]; /* the rest of a longer message is only counted */
    struct wire_frame views[WIRE_MAX_FRAMES];
};

/* False if no message waits. */
bool router_receive(struct router *router, struct message *message);

void message_close(struct message *message);

#endif
