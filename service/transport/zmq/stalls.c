#include "service/transport/zmq/stalls.h"

#include "common/sockets.h"

constexpr nanos SHORT_PATIENCE = SECOND;

/* Errors and other text are not charged, so this many unread replies can fill memory unseen. */
enum { FLOOD = 20000 };

/* TCP's count lets a slow link take as long as it needs over one large reply. A reply that has not
 * even reached the kernel is waiting for the worker's own threads, and not for its reader. */
static nanos time_stalled(struct peer *peer, nanos elapsed)
{
    uint64_t gone = peer->replies_gone;
    if (gone == peer->replies || !socket_unsent(peer->fd))
        return peer->stalled_for = 0;
    uint64_t progress = gone + socket_counts(peer->fd).bytes_acknowledged;
    peer->stalled_for = progress == peer->progress ? peer->stalled_for + elapsed : 0;
    peer->progress = progress;
    return peer->stalled_for;
}

/* A congested link can lose packets for seconds on end, through no fault of the client's. */
static bool has_stalled(struct peer *peer, struct stall_rules rules, nanos elapsed)
{
    nanos stalled_for = time_stalled(peer, elapsed);
    return stalled_for >= rules.patience ||
           ((rules.others_wait || rules.short_of_memory) && stalled_for >= SHORT_PATIENCE &&
            !socket_counts(peer->fd).awaits_acknowledgement);
}

void stalls_tick(struct peers *peers, struct connections *connections, struct stall_rules rules,
                 nanos elapsed)
{
    LIST_EACH (struct peer, peer, &peers->all, link) {
        if (peer_is_settled(peer) || !connections_note_busy(connections, peer->fd, peer->cookie))
            peer->stalled_for = 0;
        else if (rules.short_of_memory && peer->replies - peer->replies_gone > FLOOD)
            connections_drop(connections, peer->fd, DROP_MEMORY);
        else if (has_stalled(peer, rules, elapsed))
            connections_drop(connections, peer->fd, DROP_STALLED);
    }
}
