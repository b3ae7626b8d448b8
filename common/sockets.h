/* What the kernel knows of a connected stream socket, TCP or Unix, that libzmq reads and writes. */
#ifndef COMMON_SOCKETS_H
#define COMMON_SOCKETS_H

#include <sys/socket.h>

#include "common/host.h"

/* All zero unless it is a TCP socket. */
struct socket_counts {
    bool is_tcp;
    uint64_t bytes_received, bytes_acknowledged;
    bool awaits_acknowledgement; /* some bytes are on the network, or were lost there */
    nanos since_received;
};

struct socket_counts socket_counts(int fd);

/* The bytes that wait in the kernel: to be read by this process, and to be taken by the peer. */
size_t socket_unread(int fd);
size_t socket_unsent(int fd);

/* The kernel's name for the socket that is at `fd` now, which no other socket ever has. 0 if there
 * is no stream socket there. */
uint64_t socket_cookie(int fd);

/* The port at this end of a TCP connection, or at the other; or else 0. */
uint16_t socket_own_port(int fd);
uint16_t socket_peer_port(int fd);

/* Whether the other end is on loopback, or it is a Unix socket. */
bool socket_peer_is_local(int fd);
bool socket_address_is_local(const struct sockaddr *address);

/* Ends the connection and discards what is unsent. The descriptor stays open for its owner. */
void socket_cut(int fd);

#endif
