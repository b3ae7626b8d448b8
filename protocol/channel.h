/* A channel: memory that one lane of a client shares with a worker on its host, through which
 * requests and replies pass with no system call. "Channels" in docs/protocol.md has the layout.
 *
 * It has two mailboxes, so that the client fills one while the worker is busy with the other. A
 * mailbox's state says who may touch the rest of it, its tables and its frames:
 *
 *   EMPTY     the client, which writes a request      -> SENT
 *   SENT      nobody. The worker takes it             -> TAKEN; or the client withdraws it -> EMPTY
 *   TAKEN     the worker, which writes the reply      -> ANSWERED
 *   ANSWERED  the client, just as when it is empty
 *
 * All memory ordering is here. Every access to a state or a flag is sequentially consistent, so a
 * change of state publishes what was written before it. A side that is about to sleep first sets
 * its flag and then looks at the states again. A side that changes a state looks at the other's
 * flag afterwards. So at least one of them sees the other's write, and no wake-up is lost.
 *
 * Either side can write anything here at any time. So the worker copies a request's header and
 * tables before it checks them, and the client does the same with a reply's header. */
#ifndef PROTOCOL_CHANNEL_H
#define PROTOCOL_CHANNEL_H

#include <stdatomic.h>

#include "protocol/wire.h"

enum {
    CHANNEL_MAILBOXES = 2,
    CHANNEL_ALIGNMENT = 128, /* of each frame; and two cache lines, which are fetched together */
};

/* For the frames of one request. */
constexpr size_t CHANNEL_ROOM = 2 * MIB;

enum mailbox_state { MAILBOX_EMPTY, MAILBOX_SENT, MAILBOX_TAKEN, MAILBOX_ANSWERED };

struct mailbox {
    alignas(CHANNEL_ALIGNMENT) atomic_uint state;
    uint32_t body_offset, body_size; /* of a reply, from the start of the channel */
    uint32_t reserved;
    unsigned char header[WIRE_REQUEST_SIZE]; /* the request's, and then the reply's */
};

struct channel_tables {
    union wire_table table;
    struct wire_place places[GPUSUM_MAX_OPERANDS + 1];
};

struct channel_memory {
    alignas(CHANNEL_ALIGNMENT) atomic_uint worker_asleep;
    atomic_uint closed; /* the worker will answer nothing more */
    alignas(CHANNEL_ALIGNMENT) atomic_uint client_asleep;
    atomic_uint client_left; /* it reads no more replies, and its blocks are its own again */
    struct mailbox mailboxes[CHANNEL_MAILBOXES];
    struct channel_tables tables[CHANNEL_MAILBOXES];
    uint8_t types[CHANNEL_MAILBOXES][GPUSUM_MAX_OPERANDS];
    alignas(4096) char frames[CHANNEL_MAILBOXES][CHANNEL_ROOM];
};

/* How far the next operand frame is from the start of one of this size. */
static inline size_t channel_stride(size_t frame_size)
{
    return roundup(frame_size, CHANNEL_ALIGNMENT);
}

/* The most elements that a request may have, if that many of its operands travel in frames. */
uint64_t channel_capacity(const struct sum_spec *spec, unsigned operand_frames, bool result_frame);

/* Gives a mailbox to the other side, and wakes that with a byte on `socket` if it is asleep. */
void channel_pass(struct mailbox *mailbox, enum mailbox_state state, atomic_uint *other_asleep,
                  int socket);

/* Moves a mailbox on from SENT, if that is its state. */
bool channel_claim(struct mailbox *mailbox, enum mailbox_state state);

/* Reads the bytes that woke this side. False once the other side has hung up. */
bool channel_drain(int socket);

/* A request, in memory that only the worker can write. Its frames are still in the channel. */
struct channel_request {
    struct wire_request wire;
    char *result; /* where a result that travels with the reply goes */

    unsigned char header[WIRE_REQUEST_SIZE];
    struct channel_tables tables;
    uint8_t types[GPUSUM_MAX_OPERANDS];
    union wire_table decoded;
    struct wire_frame frames[WIRE_MAX_FRAMES];
};

/* For the worker: copies and checks the request in a mailbox that it has taken. Its id is set even
 * on failure. */
gpusum_status channel_read_request(struct channel_memory *memory, unsigned index,
                                   struct channel_request *request, gpusum_error *err);

/* For the client: copies and checks the reply in a mailbox that is answered. */
gpusum_status channel_read_reply(struct channel_memory *memory, unsigned index,
                                 struct wire_reply *reply, struct wire_frame *body,
                                 gpusum_error *err);

#endif
