/* Packets on a Unix socket that may carry one descriptor. Neither call raises SIGPIPE. */
#ifndef COMMON_PACKET_H
#define COMMON_PACKET_H

#include <sys/socket.h>
#include <sys/un.h>

/* Passes `fd` along unless it is -1. */
bool packet_send(int socket, const void *data, size_t size, int fd);

/* Like recv(). Sets `*fd` to the descriptor if some data came with exactly one, and else to -1. */
ssize_t packet_receive(int socket, void *data, size_t size, int *fd);

/* The process at the other end of a Unix socket. Its pid is 0 if it is out of sight. */
struct ucred packet_peer(int socket);

/* Writes the address of an abstract socket, and returns its length. */
socklen_t packet_abstract_address(struct sockaddr_un *address, const char *name, size_t size);

/* A descriptor that becomes readable once the process that connected has ended; -1 if that process
 * is out of sight. */
int packet_peer_process(int socket);

#endif
