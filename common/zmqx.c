#include "common/zmqx.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define MONITOR "inproc://monitor"

bool zmqx_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

void *zmqx_socket(void *context, int type)
{
    void *socket = zmq_socket(context, type);
    if (socket) {
        zmqx_set(socket, ZMQ_LINGER, 0);
        zmqx_set(socket, ZMQ_SNDHWM, 0);
        zmqx_set(socket, ZMQ_RCVHWM, 0);
    }
    return socket;
}

void zmqx_end(void *context)
{
    TEMP_FAILURE_RETRY(zmq_ctx_term(context));
}

bool zmqx_keep_alive(void *socket)
{
    return zmqx_set(socket, ZMQ_TCP_KEEPALIVE, 1) && zmqx_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, 30) &&
           zmqx_set(socket, ZMQ_TCP_KEEPALIVE_INTVL, 10) &&
           zmqx_set(socket, ZMQ_TCP_KEEPALIVE_CNT, 3);
}

int zmqx_fd(void *socket)
{
    int fd = -1;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    return fd;
}

bool zmqx_receive(void *socket, zmq_msg_t *frame)
{
    return TEMP_FAILURE_RETRY(zmq_msg_recv(frame, socket, ZMQ_DONTWAIT)) >= 0;
}

bool zmqx_send(void *socket, zmq_msg_t *frame, bool more)
{
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
    bool sent = TEMP_FAILURE_RETRY(zmq_msg_send(frame, socket, flags)) >= 0;
    zmq_msg_close(frame);
    return sent;
}

bool zmqx_send_copy(void *socket, const void *data, size_t size, bool more)
{
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
    return TEMP_FAILURE_RETRY(zmq_send(socket, data, size, flags)) >= 0;
}

void *zmqx_monitor(void *context, void *socket, int events)
{
    void *monitor = zmqx_socket(context, ZMQ_PAIR);
    if (monitor && (zmq_socket_monitor(socket, MONITOR, events) ||
                    TEMP_FAILURE_RETRY(zmq_connect(monitor, MONITOR)))) {
        zmqx_unmonitor(socket, monitor);
        return nullptr;
    }
    return monitor;
}

void zmqx_unmonitor(void *socket, void *monitor)
{
    if (!monitor)
        return;
    zmq_socket_monitor(socket, nullptr, 0);
    zmq_close(monitor);
}

bool zmqx_event(void *monitor, struct zmqx_event *event)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool found = zmqx_receive(monitor, &frame);
    if (found) {
        const char *data = zmq_msg_data(&frame);
        memcpy(&event->kind, data, sizeof event->kind);
        memcpy(&event->value, data + sizeof event->kind, sizeof event->value);
        zmqx_receive(monitor, &frame); /* the endpoint */
    }
    zmq_msg_close(&frame);
    return found;
}
