/* The ROUTER's connections, by descriptor, so that the worker can drop them: libzmq has no way to,
 * and no limit on their number. The zmq thread owns this.
 *
 * A connection is admitted at its first request, and only admitted ones count against
 * limits.connections. A few more may be open, so that a client that finds no room can be told.
 *
 * The table trails what the I/O threads do. So a connection is shut down and never closed, and
 * dropping the wrong one costs its client only a retry. */
#ifndef SERVICE_TRANSPORT_ZMQ_CONNECTIONS_H
#define SERVICE_TRANSPORT_ZMQ_CONNECTIONS_H

#include "service/observe/stats.h"

struct connection {
    uint64_t cookie;    /* see socket_cookie; 0 once it is closed or dropped */
    uint64_t dropped;   /* the cookie of the last connection here that was dropped */
    uint64_t client;    /* the number that its requests give, or 0 */
    uint64_t delivered; /* bytes of whole messages */
    nanos heard_at;     /* its last whole message, or else its start */
    nanos busy_at;      /* when it was last seen to have a request or a reply in the worker */
    bool admitted;
};

struct connections {
    void *monitor;
    struct stats *stats;
    struct connection *by_fd;
    int size, swept;
    size_t open, admitted;
    nanos watched_at;  /* the last tick, at which the busy ones were noted */
    nanos released_at; /* the last drop for memory, or message from a connection that has ended */
};

void connections_free(struct connections *connections);

/* Takes in the monitor's events. */
void connections_update(struct connections *connections);

/* Drops the idle connections that are past the limit, and checks a few against the kernel. */
void connections_watch(struct connections *connections);

/* Notes a whole message. False if there is no room for its connection. */
bool connections_heard(struct connections *connections, int fd, uint64_t cookie, uint64_t client,
                       size_t bytes, nanos now);

/* Keeps a connection from being taken for an idle one. Call it at every tick while that holds.
 * False if the connection has ended. */
bool connections_note_busy(struct connections *connections, int fd, uint64_t cookie);

/* NULL unless a connection is open at `fd`. They are all below `size`. */
struct connection *connections_find(const struct connections *connections, int fd);

void connections_drop(struct connections *connections, int fd, enum drop_reason reason);

#endif
