/* How a lane reaches a worker: a table of functions for each kind of connection.
 *
 * A connection is one try at one worker. It never reconnects, so it never repeats a request. One
 * thread at a time uses it, and no function blocks unless its comment says so. */
#ifndef CLIENT_TRANSPORT_TRANSPORT_H
#define CLIENT_TRANSPORT_TRANSPORT_H

#include <poll.h>

#include "client/lib/chunk.h"

/* What a lane's connections are made from. It outlasts them. */
struct route {
    const struct settings *settings;
    const struct endpoint *endpoint;
    struct blocks *blocks;
    int stop_fd;                /* readable once the client is closing */
    pthread_mutex_t *dialling;  /* shared by all lanes */
    const atomic_bool *reached; /* some worker has answered some lane */
    unsigned address;           /* which of the host's to try */
    unsigned handshakes_cut;    /* in a row */
    struct contact contact;     /* from the last hello on the socket */
};

/* Each kind extends this. */
struct connection {
    const struct transport *transport;
    struct route *route;
};

/* A reply. The body is valid until the next call of `receive`, `send` or `hang_up`. */
struct incoming {
    struct wire_reply reply;
    struct wire_frame body;
};

enum news { NO_NEWS, A_REPLY, THE_END };

/* What a worker may have done, or may yet do, to the output block of a chunk that it never
 * answered. */
enum exposure { UNTOUCHED, MAY_HAVE_WRITTEN, MAY_STILL_WRITE };

struct transport {
    unsigned most_chunks; /* in flight on one connection */

    /* Arrays in shared blocks stay there. And its buffers bound what is in flight, so it needs no
     * window. */
    bool shares_memory;

    /* The most elements that a chunk may have. */
    uint64_t (*capacity)(const struct sum_spec *spec, struct framing framing);

    /* Starts to connect, and may block. GPUSUM_DENIED means that trying again is of no use. */
    gpusum_status (*open)(struct connection **connection, struct route *route, gpusum_error *err);

    /* Sends a request, with the arrays of `chunk` unless that is NULL. It may block until
     * `deadline` to attach a block. After GPUSUM_TIMEOUT the connection is of no use. After
     * GPUSUM_NO_BLOCK the chunk is to be cut again, and will travel in frames. After any other
     * failure only the chunk has failed. */
    gpusum_status (*send)(struct connection *connection, const struct wire_request *request,
                          struct chunk *chunk, nanos deadline, gpusum_error *err);

    /* With THE_END, `err` has the cause. */
    enum news (*receive)(struct connection *connection, struct incoming *incoming,
                         gpusum_error *err);

    /* Lets go of the memory of a chunk that has been answered. It may block for a moment. False if
     * the answer came before the request was sent. NULL if it borrows none. */
    bool (*release)(struct connection *connection, struct chunk *chunk);

    /* Whether `receive` has news. It only reads memory. Only with `shares_memory`. */
    bool (*has_news)(const struct connection *connection);

    /* Whether a worker's welcome offers shared memory, with nothing between it and this connection.
     * If so it sets the route's contact. Only without `shares_memory`. */
    bool (*find_contact)(struct connection *connection, const struct wire_welcome *welcome);

    /* Blocks until there may be news, one of the two `others` is readable, or `deadline`. */
    void (*wait)(struct connection *connection, struct pollfd others[2], nanos deadline);

    /* Makes the next `receive` look closely for an end that came while nobody was waiting.
     * NULL if what is sent to a worker that has gone can be withdrawn. */
    void (*resume)(struct connection *connection);

    /* The bytes that a network has carried for it, or 0. NULL if there is no network. */
    uint64_t (*bytes_moved)(const struct connection *connection);

    /* Ends it, and blocks until this process no longer touches any chunk for it. */
    void (*hang_up)(struct connection *connection);

    /* After `hang_up`, for a chunk whose output is in a block. Only with `shares_memory`.
     * It may block until `deadline`. */
    enum exposure (*exposure)(struct connection *connection, const struct chunk *chunk,
                              nanos deadline);

    /* After `hang_up`. */
    void (*free)(struct connection *connection);
};

extern const struct transport zmq_transport, shm_transport;

#endif
