#include "service/transport/zmq/shedding.h"

#include <stdlib.h>

#include "common/compare.h"
#include "common/sockets.h"
#include "common/util.h"

/* A drop gets this long to release its memory before the next, wider guess. */
constexpr nanos GUESS_TAKES = 100 * MILLISECOND;

/* Clients that follow their allowance are spared for this long. */
constexpr nanos LAST_RESORT_AFTER = 2 * SECOND;

/* An empty frame has 2 bytes on the wire, and 64 in libzmq. */
enum { MOST_INFLATION = 32 };

/* Less than this is a handshake or an ordinary small request. */
constexpr size_t LEAST_GATHERED = 64 * KIB;

struct suspect {
    int fd;
    size_t gathered; /* beyond what it was allowed */
};

/* The bytes that libzmq has read from a TCP connection and not delivered. 0 for ipc. */
static size_t gathered(const struct connection *connection, int fd)
{
    return minus_or_zero(socket_counts(fd).bytes_received,
                         connection->delivered + socket_unread(fd));
}

static int largest_first(const void *left, const void *right)
{
    const struct suspect *a = left, *b = right;
    return COMPARE(b->gathered, a->gathered);
}

/* If TCP accounts for the memory, drops its largest senders and returns true. */
static bool drop_senders(struct shedding *shedding, struct connections *connections,
                         struct shortage shortage)
{
    struct suspect *suspects = calloc(connections->size + 1, sizeof *suspects);
    if (!suspects)
        return false;
    size_t count = 0, total = shedding->releasing;
    for (int fd = 0; fd < connections->size; fd++) {
        const struct connection *connection = connections_find(connections, fd);
        size_t bytes = connection ? gathered(connection, fd) : 0;
        total += bytes;
        if (bytes >= LEAST_GATHERED)
            suspects[count++] = (struct suspect){
                fd, minus_or_zero(bytes, connection->client ? shortage.allowance : 0)};
    }
    bool explained = total >= shortage.unseen / 2;
    qsort(suspects, count, sizeof *suspects, largest_first);
    /* A margin, or the others would have it over the ceiling again by the next tick. */
    size_t goal = shortage.excess + shortage.unseen / 8;
    for (size_t i = 0; explained && i < count && shedding->releasing < goal; i++) {
        shedding->releasing += gathered(&connections->by_fd[suspects[i].fd], suspects[i].fd);
        connections_drop(connections, suspects[i].fd, DROP_MEMORY);
    }
    free(suspects);
    return explained;
}

/* From the surest to the widest. A plain client is one that gives no client number. */
enum guess {
    TCP_IN_TINY_FRAMES, /* enough bytes to account for the memory, and no whole message lately */
    PLAIN_IPC_SILENT,   /* no whole message lately, and nothing in the worker */
    PLAIN_CLIENTS,      /* on ipc, or with something gathered */
    EVERYONE,
};

static bool fits(enum guess guess, const struct connection *connection, int fd, size_t unseen,
                 nanos lately)
{
    bool silent = connection->heard_at < lately, ipc = !socket_counts(fd).is_tcp;
    switch (guess) {
    case TCP_IN_TINY_FRAMES:
        return silent && gathered(connection, fd) >= unseen / 2 / MOST_INFLATION;
    case PLAIN_IPC_SILENT:
        return !connection->client && ipc && silent && connection->busy_at < lately;
    case PLAIN_CLIENTS:
        return !connection->client && (ipc || gathered(connection, fd) >= LEAST_GATHERED);
    default:
        return true;
    }
}

static bool drop_guessed(struct connections *connections, enum guess guess, size_t unseen)
{
    bool any = false;
    nanos lately = clock_now() - GUESS_TAKES;
    for (int fd = 0; fd < connections->size; fd++) {
        const struct connection *connection = connections_find(connections, fd);
        if (connection && fits(guess, connection, fd, unseen, lately)) {
            connections_drop(connections, fd, DROP_MEMORY);
            any = true;
        }
    }
    return any;
}

void shedding_tick(struct shedding *shedding, struct connections *connections,
                   struct shortage shortage, nanos elapsed)
{
    shedding->releasing -= shedding->releasing / 8;
    if (drop_senders(shedding, connections, shortage)) {
        *shedding = (struct shedding){.releasing = shedding->releasing};
        return;
    }
    shedding->unexplained_for += elapsed;
    bool overdue = shedding->unexplained_for >= LAST_RESORT_AFTER;
    if (!overdue && clock_now() - connections->released_at < GUESS_TAKES)
        return;
    enum guess widest = overdue ? EVERYONE : PLAIN_CLIENTS;
    enum guess guess = MIN(shedding->guesses, widest);
    while (!drop_guessed(connections, guess, shortage.unseen) && guess < widest)
        guess++;
    shedding->guesses = guess + 1;
}
