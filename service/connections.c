#include "service/connections.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/zmqx.h"
#include "protocol/wire.h"
#include "service/log.h"

enum { CHECKS_A_SWEEP = 4 };

struct connection {
    uint64_t number; /* in order of arrival, from 1; 0 once closed or dropped */
    uint64_t cookie;
    uint64_t delivered; /* bytes of whole messages */
    nanos heard_at;     /* 0 until its first message */
};

static struct connection *find(const struct connections *connections, int fd)
{
    bool open = fd >= 0 && fd < connections->size && connections->by_fd[fd].number;
    return open ? &connections->by_fd[fd] : NULL;
}

static void forget(struct connections *connections, int fd)
{
    struct connection *connection = find(connections, fd);
    if (connection) {
        connection->number = 0;
        connections->stats->connections.used--;
    }
}

uint64_t connections_cookie(int fd)
{
    int type = 0;
    uint64_t cookie = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
        type == SOCK_STREAM)
        getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

/* The monitor can report an end before its beginning, or not at all. This forgets such a ghost. */
static bool is_open(struct connections *connections, int fd)
{
    const struct connection *connection = find(connections, fd);
    if (connection && connection->cookie != connections_cookie(fd))
        forget(connections, fd);
    return find(connections, fd);
}

void connections_sweep(struct connections *connections)
{
    for (int checked = 0, seen = 0; checked < CHECKS_A_SWEEP && seen < connections->size; seen++) {
        connections->swept = (connections->swept + 1) % connections->size;
        checked += is_open(connections, connections->swept);
    }
}

void connections_drop(struct connections *connections, int fd, enum drop_reason reason)
{
    static const char *const why[DROP_REASON_COUNT] = {
        [DROP_STALLED] = "its client does not read its replies",
        [DROP_MEMORY] = "resident memory is over its ceiling",
        [DROP_CONNECTIONS] = "there are more than limits.connections",
    };
    if (!is_open(connections, fd))
        return;
    /* Without a reset, a sender that is waiting for room would wait a minute more. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    shutdown(fd, SHUT_RDWR);
    forget(connections, fd);
    connections->stats->drops[reason]++;
    log_limited(LOG_LEVEL_WARNING, "dropped a connection: %s", why[reason]);
}

static bool make_room(struct connections *connections, int fd)
{
    if (fd < connections->size)
        return true;
    int size = 2 * fd + 64;
    struct connection *table = realloc(connections->by_fd, size * sizeof *table);
    if (!table)
        return false;
    memset(table + connections->size, 0, (size - connections->size) * sizeof *table);
    connections->by_fd = table;
    connections->size = size;
    return true;
}

/* At the limit the oldest connection that never sent a request goes, so that a flood of idle ones
 * locks nobody out. That is the newcomer when all the others are at work. */
static void admit(struct connections *connections, int fd)
{
    forget(connections, fd);
    uint64_t cookie = connections_cookie(fd);
    if (!cookie || !make_room(connections, fd))
        return;
    struct connection *table = connections->by_fd;
    table[fd] = (struct connection){.number = ++connections->accepted, .cookie = cookie};
    struct gauge *count = &connections->stats->connections;
    if (count->used >= count->limit) {
        int oldest = fd;
        for (int other = 0; other < connections->size; other++)
            if (table[other].number && !table[other].heard_at &&
                table[other].number < table[oldest].number)
                oldest = other;
        connections_drop(connections, oldest, DROP_CONNECTIONS);
    }
    count->used++;
}

void connections_update(struct connections *connections)
{
    struct zmqx_event event;
    while (zmqx_event(connections->monitor, &event))
        if (event.kind == ZMQ_EVENT_ACCEPTED)
            admit(connections, (int)event.value);
        else
            forget(connections, (int)event.value);
}

void connections_heard(struct connections *connections, int fd, size_t bytes, nanos now)
{
    if (!find(connections, fd))
        connections_update(connections);
    struct connection *connection = find(connections, fd);
    if (connection) {
        connection->delivered += bytes;
        connection->heard_at = now;
    }
}

static bool tcp_counters(int fd, struct tcp_info *info)
{
    *info = (struct tcp_info){0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof *info}) == 0;
}

uint64_t connections_bytes_taken(int fd)
{
    struct tcp_info info;
    tcp_counters(fd, &info);
    return info.tcpi_bytes_acked;
}

static bool is_suspect(const struct connection *connection, int fd, enum suspects suspects,
                       nanos since)
{
    struct tcp_info info;
    bool tcp = tcp_counters(fd, &info);
    /* The handshake counts as undelivered, and framing is estimated: small amounts mean nothing. */
    uint64_t undelivered =
        info.tcpi_bytes_received - MIN(info.tcpi_bytes_received, connection->delivered);
    bool silent = connection->heard_at < since;
    switch (suspects) {
    case SUSPECT_HOARDERS:
        return silent && undelivered > 2 * WIRE_MAX_FRAME + MIB;
    case SUSPECT_SILENT:
        return silent && (!tcp || undelivered > MIB);
    default:
        return true;
    }
}

unsigned connections_shed(struct connections *connections, enum suspects suspects, nanos lately)
{
    unsigned dropped = 0;
    nanos since = clock_now() - lately;
    for (int fd = 0; fd < connections->size; fd++) {
        const struct connection *connection = find(connections, fd);
        if (connection && is_suspect(connection, fd, suspects, since)) {
            connections_drop(connections, fd, DROP_MEMORY);
            dropped++;
        }
    }
    return dropped;
}

void connections_free(struct connections *connections)
{
    free(connections->by_fd);
}
