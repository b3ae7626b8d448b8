#include "service/transport/zmq/connections.h"

#include <stdlib.h>
#include <string.h>

#include "common/compare.h"
#include "common/sockets.h"
#include "common/util.h"
#include "common/zmqx.h"
#include "service/observe/log.h"

enum { CHECKS_A_TICK = 4, LEAST_SURPLUS = 8 };

/* An admitted connection gives way to a newcomer once it has been idle for this long. */
constexpr nanos IDLE_ENOUGH = 250 * MILLISECOND;

/* A connection past the limit has this long to make a request, and to read the refusal. */
constexpr nanos SURPLUS_LASTS = SECOND;

struct connection *connections_find(const struct connections *connections, int fd)
{
    bool open = fd >= 0 && fd < connections->size && connections->by_fd[fd].cookie;
    return open ? &connections->by_fd[fd] : nullptr;
}

static void set_admitted(struct connections *connections, struct connection *connection, bool to)
{
    connections->admitted += to - connection->admitted;
    connection->admitted = to;
}

static void forget(struct connections *connections, int fd)
{
    struct connection *connection = connections_find(connections, fd);
    if (connection) {
        set_admitted(connections, connection, false);
        connection->cookie = 0;
        connections->open--;
        connections->stats->connections.used--;
    }
}

/* The monitor can report an end before its beginning, or not at all. This forgets such an entry. */
static bool is_open(struct connections *connections, int fd)
{
    const struct connection *connection = connections_find(connections, fd);
    if (connection && connection->cookie != socket_cookie(fd))
        forget(connections, fd);
    return connections_find(connections, fd);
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
    socket_cut(fd);
    connections->by_fd[fd].dropped = connections->by_fd[fd].cookie;
    forget(connections, fd);
    connections->stats->drops[reason]++;
    if (reason == DROP_MEMORY)
        connections->released_at = clock_now();
    log_limited(LOG_LEVEL_WARNING, "dropped a connection: %s", why[reason]);
}

static nanos idle_since(const struct connection *connection)
{
    return MAX(connection->heard_at, connection->busy_at);
}

/* The connection that has been idle longest, among the admitted or among the others; or -1. */
static int idlest(const struct connections *connections, bool admitted)
{
    int best = -1;
    for (int fd = 0; fd < connections->size; fd++) {
        const struct connection *connection = connections_find(connections, fd);
        if (connection && connection->admitted == admitted &&
            (best < 0 || idle_since(connection) < idle_since(&connections->by_fd[best])))
            best = fd;
    }
    return best;
}

/* Drops one that has been idle for `least`, if there is one. A message on its way in is work. */
static bool drop_idle(struct connections *connections, bool admitted, nanos least, nanos now)
{
    int fd;
    while ((fd = idlest(connections, admitted)) >= 0 &&
           now - idle_since(&connections->by_fd[fd]) >= least) {
        struct socket_counts counts = socket_counts(fd);
        if (!counts.is_tcp || counts.since_received >= least) {
            connections_drop(connections, fd, DROP_CONNECTIONS);
            return true;
        }
        connections->by_fd[fd].busy_at = now;
    }
    return false;
}

static bool grow_table(struct connections *connections, int fd)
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

/* In a flood of connections that never speak, the oldest of them go, so nobody is locked out. */
static void add(struct connections *connections, int fd)
{
    uint64_t cookie = socket_cookie(fd);
    if (!cookie || !grow_table(connections, fd) || cookie == connections->by_fd[fd].cookie ||
        cookie == connections->by_fd[fd].dropped)
        return;
    forget(connections, fd);
    struct gauge *count = &connections->stats->connections;
    if (count->used >= count->limit + MAX(count->limit / 4, LEAST_SURPLUS))
        connections_drop(connections, idlest(connections, false), DROP_CONNECTIONS);
    connections->by_fd[fd] = (struct connection){.cookie = cookie, .heard_at = clock_now()};
    connections->open++;
    count->used++;
}

/* An event names only a descriptor, which a newer connection may have by now. If that one is
 * forgotten here, its own event follows and adds it again. */
void connections_update(struct connections *connections)
{
    struct zmqx_event event;
    while (zmqx_event(connections->monitor, &event))
        if (event.kind == ZMQ_EVENT_ACCEPTED)
            add(connections, (int)event.value);
        else
            forget(connections, (int)event.value);
}

void connections_watch(struct connections *connections)
{
    const struct gauge *count = &connections->stats->connections;
    nanos now = connections->watched_at = clock_now();
    while (count->used > count->limit && drop_idle(connections, false, SURPLUS_LASTS, now))
        ;
    for (int checked = 0, seen = 0; checked < CHECKS_A_TICK && seen < connections->size; seen++) {
        connections->swept = (connections->swept + 1) % connections->size;
        checked += is_open(connections, connections->swept);
    }
}

static size_t admitted_of(const struct connections *connections, uint64_t client)
{
    size_t count = 0;
    for (int fd = 0; client && fd < connections->size; fd++)
        count += connections->by_fd[fd].admitted && connections->by_fd[fd].client == client;
    return count;
}

static int compare_clients(const void *left, const void *right)
{
    const struct connection *a = *(struct connection *const *)left;
    const struct connection *b = *(struct connection *const *)right;
    return COMPARE(a->client, b->client);
}

/* Takes the admission of one connection from a client that has several. That connection stays open
 * for the replies that it is owed, and its next request is refused, so no work is lost. */
static bool take_back_spare(struct connections *connections)
{
    struct connection **sorted = calloc(connections->admitted, sizeof(struct connection *));
    size_t count = 0, at = 1;
    for (int fd = 0; sorted && fd < connections->size; fd++)
        if (connections->by_fd[fd].admitted && connections->by_fd[fd].client)
            sorted[count++] = &connections->by_fd[fd];
    if (count)
        qsort(sorted, count, sizeof(struct connection *), compare_clients);
    while (at < count && sorted[at]->client != sorted[at - 1]->client)
        at++;
    if (at < count)
        set_admitted(connections, sorted[at], false);
    free(sorted);
    return at < count;
}

static bool make_room(struct connections *connections, uint64_t client, nanos now)
{
    const struct stats *stats = connections->stats;
    /* If this thread has been held up since the last tick, busy connections would look idle. */
    now = MIN(now, connections->watched_at + IDLE_ENOUGH / 2);
    return connections->admitted + stats->channels.used < stats->connections.limit ||
           drop_idle(connections, true, IDLE_ENOUGH, now) ||
           (!admitted_of(connections, client) && take_back_spare(connections));
}

static struct connection *find_same(const struct connections *connections, int fd, uint64_t cookie)
{
    struct connection *connection = connections_find(connections, fd);
    return connection && connection->cookie == cookie ? connection : nullptr;
}

bool connections_heard(struct connections *connections, int fd, uint64_t cookie, uint64_t client,
                       size_t bytes, nanos now)
{
    if (!find_same(connections, fd, cookie)) {
        connections_update(connections);
        add(connections, fd); /* the monitor can be later than the first message */
    }
    struct connection *connection = find_same(connections, fd, cookie);
    if (!connection) { /* it has ended */
        connections->released_at = now;
        return true;
    }
    connection->client = client;
    connection->delivered += bytes;
    connection->heard_at = now;
    if (!connection->admitted)
        set_admitted(connections, connection, make_room(connections, client, now));
    return connection->admitted;
}

bool connections_note_busy(struct connections *connections, int fd, uint64_t cookie)
{
    struct connection *connection = find_same(connections, fd, cookie);
    if (connection)
        connection->busy_at = clock_now();
    return connection;
}

void connections_free(struct connections *connections)
{
    free(connections->by_fd);
}
