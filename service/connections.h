/* The ROUTER's connections, by descriptor, so that the worker can drop them: libzmq has no way to,
 * and no limit on their number. The socket thread owns this.
 *
 * The table trails what the I/O threads do. So a connection is shut down and never closed, and
 * dropping the wrong one costs its client only a retry. */
#ifndef SERVICE_CONNECTIONS_H
#define SERVICE_CONNECTIONS_H

#include "service/stats.h"

struct connections {
    void *monitor;
    struct stats *stats;
    struct connection *by_fd;
    int size, swept;
    uint64_t accepted;
};

void connections_free(struct connections *connections);

/* Takes in the monitor's events, and keeps the connections within their limit. */
void connections_update(struct connections *connections);

/* Checks a few entries against the kernel, in turn. */
void connections_sweep(struct connections *connections);

/* Notes a whole message. */
void connections_heard(struct connections *connections, int fd, size_t bytes, nanos now);

/* The kernel's name for the socket that is at `fd` now, which no other ever has. 0 unless it is a
 * stream socket, which the connections of shared blocks are not. */
uint64_t connections_cookie(int fd);

/* Bytes that the other end has taken; always 0 on ipc. */
uint64_t connections_bytes_taken(int fd);

void connections_drop(struct connections *connections, int fd, enum drop_reason reason);

/* Whom to drop when memory runs out. libzmq gathers a message where we cannot see it, so these are
 * guesses, from the surest to the widest. */
enum suspects {
    SUSPECT_HOARDERS, /* TCP connections with more undelivered bytes than a pair has */
    SUSPECT_SILENT,   /* all that may be gathering, and have delivered nothing lately */
    SUSPECT_ALL,
};

/* Returns how many it dropped. */
unsigned connections_shed(struct connections *connections, enum suspects suspects, nanos lately);

#endif
