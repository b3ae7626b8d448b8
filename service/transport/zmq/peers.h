/* The clients' ZeroMQ sockets, by routing id. The zmq thread owns this. */
#ifndef SERVICE_TRANSPORT_ZMQ_PEERS_H
#define SERVICE_TRANSPORT_ZMQ_PEERS_H

#include "service/operations/clients.h"
#include "service/transport/zmq/router.h"

struct peer {
    struct wire_frame id; /* first, as the key in the tree */
    struct link link;
    struct client *client;
    int fd;
    uint64_t cookie; /* of its connection, since the descriptor may by now be another's */

    uint64_t requests, replies;
    atomic_uint_fast64_t replies_gone; /* sent or dropped by one of libzmq's threads */
    nanos idle_for;

    /* For stalls.c. */
    uint64_t progress;
    nanos stalled_for;

    unsigned char id_bytes[];
};

struct peers {
    struct clients *clients;
    void *by_id;
    struct link all;
};

void peers_init(struct peers *peers, struct clients *clients);

/* Every reply must be gone. */
void peers_free(struct peers *peers);

/* Finds or adds the peer that sent a message, and counts the request. NULL when out of memory. */
struct peer *peers_find(struct peers *peers, struct message *message, uint64_t client_number);

/* Whether the peer is no longer on the connection of that cookie, though its routing id is in
 * use. Only a client that chose its own id can come back under it, and it would take a reply that
 * was meant for its old connection for the answer to a new request. */
bool peer_has_moved(const struct peer *peer, uint64_t cookie);

/* Whether every request has been answered, and every reply is gone. */
static inline bool peer_is_settled(const struct peer *peer)
{
    return peer->replies_gone == peer->requests;
}

bool peers_are_settled(const struct peers *peers);

/* Forgets those that have been settled for a while. */
void peers_tick(struct peers *peers, nanos elapsed);

#endif
