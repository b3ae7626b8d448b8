/* A connection over which memory is handed to a worker on this host, as in "Shared memory" of
 * docs/protocol.md. The calls block, until `deadline` at most or until `stop_fd` is readable. */
#ifndef CLIENT_SESSION_H
#define CLIENT_SESSION_H

#include <string.h>
#include <sys/socket.h>

#include "client/lib/settings.h"
#include "protocol/wire.h"

/* How to reach the worker that answered a hello, and how to know it. */
struct contact {
    struct wire_welcome welcome;
    const char *path;    /* of its ipc endpoint, or NULL */
    struct ucred worker; /* on TCP, only its user is known */
};

/* A number that tells workers apart, also one from its successor. Never 0. */
static inline uint64_t contact_id(const struct contact *contact)
{
    uint64_t id;
    memcpy(&id, &contact->welcome.pass, sizeof id);
    return id | 1;
}

/* For a step that has the socket to fall back on, and so does not wait long for a frozen worker. */
static inline nanos session_short_deadline(const struct settings *settings)
{
    return clock_now() + MIN(settings->timeout / 4, SECOND);
}

/* A session's one packet, and where the body of the answer goes. */
struct session_request {
    enum wire_operation operation; /* one of the SESSION_ names */
    uint64_t client;
    int memfd;                    /* or -1 */
    struct wire_frame answer;     /* which must have just that size */
    const struct wire_loan *loan; /* or NULL */
    int *lent; /* with a loan: gets any descriptor in the answer, which the caller closes */
};

/* Sets `*socket` to the open session, unless it is NULL. GPUSUM_DENIED means that the worker cannot
 * be reached this way, and GPUSUM_TIMEOUT that it hung up or did not answer. */
gpusum_status session_open(int *socket, const struct contact *contact,
                           struct session_request request, nanos deadline, int stop_fd,
                           gpusum_error *err);

/* Hangs up. True once the worker has confirmed that it no longer touches the memory, by hanging up
 * too or by dying. It may be called again, and the socket still has to be closed. */
bool session_end(int socket, nanos deadline, int stop_fd);

/* A mapped memfd, sealed as workers require. The caller closes and unmaps it. */
gpusum_status session_memory(size_t size, int *memfd, void **data, gpusum_error *err);

#endif
