/* A message on its way through the worker: from the ROUTER to the operations, and back as a reply.
 *
 * Only the zmq thread may use the ROUTER. A reply that another thread makes waits in a list, and
 * `wake_fd` wakes the zmq thread to send it. */
#ifndef SERVICE_TRANSPORT_ZMQ_REQUESTS_H
#define SERVICE_TRANSPORT_ZMQ_REQUESTS_H

#include "service/transport/transport.h"
#include "service/transport/zmq/connections.h"
#include "service/transport/zmq/peers.h"

struct requests {
    const struct transport_context *context;
    void *socket;
    struct peers *peers;
    struct connections *connections;
    pthread_t thread; /* the zmq thread */
    int wake_fd;      /* an eventfd */

    pthread_mutex_t lock;
    struct link answered;
};

/* Takes the message's frames, and sees to its reply. */
void requests_take(struct requests *requests, struct message *message, nanos now);

/* Sends the replies that other threads have made. */
void requests_send_answered(struct requests *requests);

/* What each client may have in flight. */
size_t requests_allowance(const struct requests *requests);

#endif
