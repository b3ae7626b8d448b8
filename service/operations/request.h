/* A request as the operations see it, and what they need of the transport that it came by.
 *
 * The transport makes the request, and gets exactly one call of `reply` for it: at once, or later
 * and from any thread. The request and its frames stay valid until then. */
#ifndef SERVICE_OPERATIONS_REQUEST_H
#define SERVICE_OPERATIONS_REQUEST_H

#include "common/host.h"
#include "common/shared_bytes.h"
#include "protocol/array.h"
#include "protocol/wire.h"

struct request {
    const struct request_ops *ops;
    struct client *client;
    size_t cost;    /* what serving it takes of limits.memory */
    size_t charged; /* 0, or `cost` once admitted; the transport refunds it */
};

struct reply {
    gpusum_status status;
    uint64_t element;
    const void *body; /* copied, unless it is the room from `result_room` */
    size_t size;
    struct shared_bytes *shared; /* if the body is its data, the transport may hold it instead */
};

/* How long a request may wait for others. It keeps its connection open, even if its client has
 * died. */
static inline nanos request_wait(uint32_t asked_ms)
{
    return MIN(asked_ms * MILLISECOND, 10 * SECOND);
}

/* None of these blocks. */
struct request_ops {
    const char *transport;          /* its name, for info */
    enum array_memory frame_memory; /* where its frames are */
    bool may_lose_replies;          /* though the client and the worker both live */

    /* Room for a result that travels with the reply, or NULL if out of memory. It may be the very
     * bytes of an operand's frame, and overlaps none otherwise. */
    char *(*result_room)(struct request *request, size_t size);

    /* After GPUSUM_DEVICE a GPU may still be using the frames, so they must never be reused. */
    void (*reply)(struct request *request, const struct reply *reply);

    /* Whether its client has died or given up on it. Then it may also be writing to its blocks. */
    bool (*is_abandoned)(const struct request *request);

    /* Fills in a zeroed answer to a hello. */
    void (*welcome)(const struct request *request, struct wire_welcome *welcome);
};

#endif
