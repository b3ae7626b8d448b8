#include "service/peers.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE_WHEN_SHORT SECOND

/* Errors and other text are not charged, so this many unread replies can fill memory unseen. */
enum { FLOOD = 20000 };

/* Longer than the library's longest pause after "busy". */
#define CLAIM_LASTS (250 * MILLISECOND)

/* A reply's body while libzmq has it. */
struct parcel {
    zmq_msg_t body;
    size_t cost;
    _Atomic(struct peer *) peer; /* stored last and loaded first, which publishes the rest */
};

static int compare_ids(const void *left, const void *right)
{
    const struct wire_frame *a = left, *b = right;
    return a->size == b->size ? memcmp(a->data, b->data, a->size) : a->size < b->size ? -1 : 1;
}

void peers_init(struct peers *peers, void *socket, struct gauge *memory)
{
    *peers = (struct peers){.socket = socket, .memory = memory};
    list_init(&peers->all);
}

void peers_free(struct peers *peers)
{
    tdestroy(peers->by_id, free);
}

static struct peer *add_peer(struct peers *peers, struct wire_frame id)
{
    struct peer *peer = calloc(1, sizeof *peer + id.size);
    if (!peer)
        return NULL;
    peer->id = (struct wire_frame){memcpy(peer->id_bytes, id.data, id.size), id.size};
    if (!tsearch(peer, &peers->by_id, compare_ids)) {
        free(peer);
        return NULL;
    }
    peer->memory = peers->memory;
    flow_init(&peer->flow);
    list_append(&peers->all, &peer->link);
    return peer;
}

struct peer *peers_sender(struct peers *peers, struct message *message)
{
    struct wire_frame key = {zmq_msg_data(&message->sender), zmq_msg_size(&message->sender)};
    struct peer **found = tfind(&key, &peers->by_id, compare_ids);
    struct peer *peer = found ? *found : add_peer(peers, key);
    if (peer) {
        peer->fd = message->fd;
        peer->requests++;
    }
    return peer;
}

/* A peer may hold as much as it leaves free, so N greedy peers settle at 1/(N+1) each and leave
 * room for a newcomer. One that holds nothing may take whatever is free. */
bool peers_admit(struct peers *peers, struct peer *peer, size_t cost)
{
    size_t room = peers->memory->limit - peers->memory->used, held = peer->held;
    if (peers->claimant && peers->claimant != peer)
        room -= MIN(room, peers->claim);
    if (cost > room || (held && held + cost > room - cost)) {
        peers->refused |= !held;
        if (!held && !peers->claimant) {
            peers->claimant = peer;
            peers->claim = cost;
            peers->claim_left = CLAIM_LASTS;
        }
        return false;
    }
    if (peers->claimant == peer)
        peers->claimant = NULL;
    peer->held += cost;
    peers->memory->used += cost;
    return true;
}

void peer_refund(struct peer *peer, size_t cost)
{
    peer->held -= cost;
    peer->memory->used -= cost;
}

static void reply_gone(struct peer *peer, zmq_msg_t *body, size_t cost)
{
    zmq_msg_close(body);
    peer_refund(peer, cost);
    peer->replies_gone++;
}

static void parcel_gone(void *data, void *hint)
{
    (void)data;
    struct parcel *parcel = hint;
    struct peer *peer = parcel->peer;
    reply_gone(peer, &parcel->body, parcel->cost);
    free(parcel);
}

/* The routing ids that ZeroMQ makes start with a zero byte, and are never used again. */
uint64_t peer_connection(const struct peer *peer)
{
    return peer->id_bytes[0] ? connections_cookie(peer->fd) : 0;
}

/* A reply that cannot be sent, for want of memory or of its connection, is dropped whole. */
void peers_reply(struct peers *peers, const struct return_address *address, gpusum_status status,
                 uint64_t element, zmq_msg_t *body, size_t cost)
{
    struct peer *peer = address->peer;
    peer->replies++;
    bool moved_on = peer_connection(peer) != address->connection;
    struct parcel *parcel = moved_on ? NULL : malloc(sizeof *parcel);
    if (!parcel) {
        reply_gone(peer, body, cost);
        return;
    }
    zmq_msg_init(&parcel->body);
    zmq_msg_move(&parcel->body, body);
    parcel->cost = cost;
    void *data = zmq_msg_data(&parcel->body);
    size_t size = zmq_msg_size(&parcel->body);
    parcel->peer = peer;

    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, data, size, parcel_gone, parcel)) {
        parcel_gone(data, parcel);
        return;
    }
    unsigned char header[WIRE_REPLY_SIZE];
    wire_encode_reply(header, &(struct wire_reply){status, address->id, element});
    zmqx_send_copy(peers->socket, peer->id.data, peer->id.size, true);
    if (address->delimited)
        zmqx_send_copy(peers->socket, "", 0, true);
    zmqx_send_copy(peers->socket, header, sizeof header, true);
    zmqx_send(peers->socket, &frame, false);
}

/* TCP's count lets a slow link take as long as it needs over one large reply. */
static nanos time_stalled(struct peer *peer, nanos elapsed)
{
    uint64_t gone = peer->replies_gone;
    if (gone == peer->replies)
        return peer->stalled_for = 0;
    uint64_t progress = gone + connections_bytes_taken(peer->fd);
    peer->stalled_for = progress == peer->progress ? peer->stalled_for + elapsed : 0;
    peer->progress = progress;
    return peer->stalled_for;
}

void peers_watch(struct peers *peers, struct connections *connections, nanos elapsed,
                 nanos patience, bool short_of_memory)
{
    if (short_of_memory || peers->refused)
        patience = MIN(patience, PATIENCE_WHEN_SHORT);
    peers->refused = false;
    if (peers->claimant && (peers->claim_left -= elapsed) <= 0)
        peers->claimant = NULL;

    LIST_EACH (struct peer, peer, &peers->all, link) {
        if (peer->replies_gone == peer->requests && peer != peers->claimant) {
            list_remove(&peer->link);
            tdelete(peer, &peers->by_id, compare_ids);
            free(peer);
        } else if (short_of_memory && peer->replies - peer->replies_gone > FLOOD) {
            connections_drop(connections, peer->fd, DROP_MEMORY);
        } else if (time_stalled(peer, elapsed) >= patience) {
            connections_drop(connections, peer->fd, DROP_STALLED);
            peer->stalled_for = 0;
        }
    }
}

bool peers_settled(const struct peers *peers)
{
    LIST_EACH (struct peer, peer, &peers->all, link)
        if (peer->replies_gone != peer->requests)
            return false;
    return true;
}
