/* The clients that are using the worker, and their shares of limits.memory.
 *
 * A client is all the connections whose requests give the same client number. A connection that
 * gives none is a client by itself. Any thread may call these. */
#ifndef SERVICE_OPERATIONS_CLIENTS_H
#define SERVICE_OPERATIONS_CLIENTS_H

#include "service/engine/queue.h"
#include "service/observe/stats.h"

struct client {
    uint64_t number; /* first, as the key in the tree */
    struct gauge *memory;
    unsigned connections;
    unsigned channels;  /* of those; under the lock of the list of channels */
    atomic_size_t held; /* bytes of limits.memory */
    struct task_list tasks;
};

struct clients {
    struct gauge *memory;
    pthread_mutex_t lock;
    void *by_number;
    atomic_size_t count;
    bool starved; /* since the last tick, a client that held nothing was refused */

    /* Room that others must leave for a client that got none, so that large requests get a turn. */
    const struct client *claimant;
    size_t claim;
    nanos claim_left;
};

void clients_init(struct clients *clients, struct gauge *memory);

/* Adds a connection to the client of that number, or with 0 to a new one. NULL if out of memory. */
struct client *clients_join(struct clients *clients, uint64_t number);

/* Whether the client of that number has a channel, or has lately been heard on a socket. */
bool clients_have(struct clients *clients, uint64_t number);

/* Takes a connection away. The client goes with its last one, and must hold nothing by then. */
void clients_leave(struct clients *clients, struct client *client);

/* The bytes that each client may have in flight, so that all of them together fit. Only a client
 * on one of the `connections` that can bring data into the worker needs a share. */
size_t clients_allowance(const struct clients *clients, size_t connections);

/* Charges `cost` if it is within the client's share. */
bool clients_admit(struct clients *clients, struct client *client, size_t cost);

void client_refund(struct client *client, size_t cost);

/* Ages the claim. True if a client has been starved since the last call. */
bool clients_tick(struct clients *clients, nanos elapsed);

#endif
