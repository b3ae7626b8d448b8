/* The clients that have requests or replies in the worker, and their shares of limits.memory.
 *
 * The socket thread owns this. A reply stays charged to its peer until libzmq has sent or dropped
 * it, which an I/O thread reports through the atomic fields. */
#ifndef SERVICE_PEERS_H
#define SERVICE_PEERS_H

#include "service/connections.h"
#include "service/queue.h"
#include "service/router.h"

struct peer {
    struct wire_frame id; /* first, as the key in the tree */
    struct link link;
    struct gauge *memory;
    struct flow flow;
    int fd;

    atomic_size_t held; /* bytes */
    uint64_t requests;
    atomic_uint_fast64_t replies_gone; /* the peer may be freed once this reaches `requests` */
    uint64_t replies;

    uint64_t progress; /* grows whenever it reads */
    nanos stalled_for;
    unsigned char id_bytes[];
};

/* Where a reply goes. */
struct return_address {
    struct peer *peer;
    uint64_t connection, id;
    bool delimited;
};

struct peers {
    void *socket;
    struct gauge *memory;
    void *by_id;
    struct link all;
    bool refused; /* since the last peers_watch */

    /* Room that others must leave for a peer that got none, so that large requests get a turn. */
    const struct peer *claimant;
    size_t claim;
    nanos claim_left;
};

void peers_init(struct peers *peers, void *socket, struct gauge *memory);

/* Every reply must be gone, as after router_close. */
void peers_free(struct peers *peers);

/* Finds or adds the sender of a request, which then needs exactly one peers_reply. NULL when out of
 * memory. */
struct peer *peers_sender(struct peers *peers, struct message *message);

/* Tells apart the connections of a client that chose its own routing id. If it came back under that
 * id, it would take an old reply for the answer to its new request. */
uint64_t peer_connection(const struct peer *peer);

/* Charges `cost` if it is within the peer's share. */
bool peers_admit(struct peers *peers, struct peer *peer, size_t cost);

void peer_refund(struct peer *peer, size_t cost);

/* Sends a reply and takes `body` over. `cost` is refunded once the reply is gone. */
void peers_reply(struct peers *peers, const struct return_address *address, gpusum_status status,
                 uint64_t element, zmq_msg_t *body, size_t cost);

/* Forgets the peers that have nothing here, and drops those that have read nothing for `patience`;
 * much sooner if others are short of memory. */
void peers_watch(struct peers *peers, struct connections *connections, nanos elapsed,
                 nanos patience, bool short_of_memory);

/* Whether every request has been answered, and every reply is gone. */
bool peers_settled(const struct peers *peers);

#endif
