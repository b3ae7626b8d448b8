/* A DEALER socket that never reconnects, and what its monitor says of it.
 *
 * It has a ZeroMQ context of its own. That gives it an I/O thread, and makes closing it the proof
 * that libzmq has let go of every frame lent to it. */
#ifndef CLIENT_TRANSPORT_ZMQ_DEALER_H
#define CLIENT_TRANSPORT_ZMQ_DEALER_H

#include "client/lib/settings.h"

struct dealer {
    void *context, *socket, *monitor;
    int socket_fd, monitor_fd; /* to poll; -1 while closed */
    int kernel_fd;             /* libzmq's kernel socket; -1 before it connects and after it ends */
    int spare_fd;              /* kept so that closing never fails for want of a descriptor */
};

enum ending {
    NOT_ENDED,
    UNREACHABLE,
    HUNG_UP,
    HUNG_UP_IN_HANDSHAKE,
    KEY_REFUSED,
    OTHER_SECURITY, /* one side uses CURVE and the other does not */
};

/* Starts to connect, to the `choice`th of the host's addresses. Blocks only to look a name up.
 * Lanes share `dialling`, so that they do not all count on the same free descriptors. */
gpusum_status dealer_open(struct dealer *dealer, const struct settings *settings,
                          const struct endpoint *endpoint, unsigned choice,
                          pthread_mutex_t *dialling, gpusum_error *err);

/* Call it after opening, and then whenever monitor_fd is readable. */
enum ending dealer_ending(struct dealer *dealer);

/* Whether the server at that address asks for CURVE. It blocks for up to half a second. A server
 * that does often hangs up on a client with no key before libzmq has told it why. */
bool dealer_finds_curve(const struct endpoint *endpoint, unsigned choice);

/* The bytes that the network has carried in either direction. Always 0 on ipc. */
uint64_t dealer_bytes_moved(const struct dealer *dealer);

void dealer_close(struct dealer *dealer);

#endif
