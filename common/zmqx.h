/* What the worker and the library both do with libzmq. Nothing here blocks. A call that a signal
 * interrupts is made again, which is safe in the process that made the socket and in no other. */
#ifndef COMMON_ZMQX_H
#define COMMON_ZMQX_H

#include <stdint.h>

#include <zmq.h>

/* A socket that never lingers, and whose queues have no limit: high-water marks count messages, not
 * bytes, a ROUTER drops replies at one, and libzmq can abort on a full receive queue. */
void *zmqx_socket(void *context, int type);

/* Closes the context once its sockets are closed. Every message has been freed on return. */
void zmqx_end(void *context);

bool zmqx_set(void *socket, int option, int value);

/* Turns on TCP keepalive, which finds a dead host in about a minute. */
bool zmqx_keep_alive(void *socket);

/* Becomes readable when the socket may have news, provided that a receive has last found none. */
int zmqx_fd(void *socket);

/* Receives a frame into an initialised message. False if there is none. */
bool zmqx_receive(void *socket, zmq_msg_t *frame);

/* Sends and closes `frame`. */
bool zmqx_send(void *socket, zmq_msg_t *frame, bool more);

bool zmqx_send_copy(void *socket, const void *data, size_t size, bool more);

/* Returns a socket for zmqx_event, or NULL. One for each context. */
void *zmqx_monitor(void *context, void *socket, int events);

/* Closes a monitor before its socket, whose I/O thread would block on one that nobody reads. */
void zmqx_unmonitor(void *socket, void *monitor);

struct zmqx_event {
    uint16_t kind;
    uint32_t value;
};

bool zmqx_event(void *monitor, struct zmqx_event *event);

#endif
