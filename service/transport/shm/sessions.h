/* The Unix sockets on which clients of this host hand over memory. "Shared memory" in
 * docs/protocol.md has the dialogue.
 *
 * A session is one connection, with the block or the channel that it brought, or the GPU block that
 * it was lent. It lasts until the client hangs up or its process ends. Our end closes only once the
 * memory is out of use, which tells the client that nothing writes to it any more.
 *
 * One thread watches the sessions. Attaching and detaching a block are slow, so each gets a thread
 * of its own, and a huge block holds up no other. A channel keeps its thread. */
#ifndef SERVICE_TRANSPORT_SHM_SESSIONS_H
#define SERVICE_TRANSPORT_SHM_SESSIONS_H

#include "service/transport/shm/channels.h"

struct sessions;

gpusum_status sessions_start(struct sessions **sessions, const struct transport_context *context,
                             struct channels *channels, gpusum_error *err);

/* No request may be unanswered, and the channels must have been ended. */
void sessions_stop(struct sessions *sessions);

#endif
