#include "service/transport/zmq/peers.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/compare.h"
#include "common/sockets.h"

/* A client still counts for the allowance while its next request may be on its way. */
constexpr nanos REMEMBER_FOR = 5 * SECOND;

static int compare_ids(const void *left, const void *right)
{
    const struct wire_frame *a = left, *b = right;
    return a->size == b->size ? memcmp(a->data, b->data, a->size) : COMPARE(a->size, b->size);
}

void peers_init(struct peers *peers, struct clients *clients)
{
    *peers = (struct peers){.clients = clients};
    list_init(&peers->all);
}

static void forget(struct peers *peers, struct peer *peer)
{
    list_remove(&peer->link);
    tdelete(peer, &peers->by_id, compare_ids);
    if (peer->client)
        clients_leave(peers->clients, peer->client);
    free(peer);
}

void peers_free(struct peers *peers)
{
    LIST_EACH (struct peer, peer, &peers->all, link)
        forget(peers, peer);
}

static struct peer *add(struct peers *peers, struct wire_frame id, uint64_t client_number)
{
    struct peer *peer = calloc(1, sizeof *peer + id.size);
    if (!peer)
        return nullptr;
    peer->id = (struct wire_frame){memcpy(peer->id_bytes, id.data, id.size), id.size};
    list_append(&peers->all, &peer->link);
    if (!tsearch(peer, &peers->by_id, compare_ids) ||
        !(peer->client = clients_join(peers->clients, client_number))) {
        forget(peers, peer);
        return nullptr;
    }
    return peer;
}

/* The routing ids that ZeroMQ makes start with a zero byte, and are never used again. */
static bool chose_its_id(const struct peer *peer)
{
    return peer->id_bytes[0];
}

struct peer *peers_find(struct peers *peers, struct message *message, uint64_t client_number)
{
    struct wire_frame key = {zmq_msg_data(&message->routing_id),
                             zmq_msg_size(&message->routing_id)};
    struct peer **found = tfind(&key, &peers->by_id, compare_ids);
    struct peer *peer = found ? *found : add(peers, key, client_number);
    if (peer) {
        peer->fd = message->fd;
        if (!peer->requests || chose_its_id(peer))
            peer->cookie = socket_cookie(peer->fd);
        peer->requests++;
        peer->idle_for = 0;
    }
    return peer;
}

bool peer_has_moved(const struct peer *peer, uint64_t cookie)
{
    return chose_its_id(peer) && socket_cookie(peer->fd) != cookie;
}

bool peers_are_settled(const struct peers *peers)
{
    LIST_EACH (struct peer, peer, &peers->all, link)
        if (!peer_is_settled(peer))
            return false;
    return true;
}

void peers_tick(struct peers *peers, nanos elapsed)
{
    LIST_EACH (struct peer, peer, &peers->all, link)
        if (peer_is_settled(peer) && (peer->idle_for += elapsed) >= REMEMBER_FOR)
            forget(peers, peer);
}
