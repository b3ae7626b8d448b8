/* The frames of docs/protocol.md, to and from structs. Decoders accept any bytes. */
#ifndef PROTOCOL_WIRE_H
#define PROTOCOL_WIRE_H

#include "common/util.h"
#include "protocol/sum.h"

enum {
    WIRE_VERSION = 1,
    WIRE_REQUEST_SIZE = 48,
    WIRE_REPLY_SIZE = 32,
    WIRE_TOKEN_SIZE = 16,
    /* The header, the table, the types, the places and the operands. */
    WIRE_MAX_FRAMES = 4 + GPUSUM_MAX_OPERANDS,
};

/* The largest array in a frame, and the largest in shared memory, that one request may name. */
constexpr size_t WIRE_MAX_FRAME = 64 * MIB;
constexpr size_t WIRE_MAX_SHARED = (size_t)1 << 40;

/* Sessions are also opened at the Unix socket whose path is an ipc endpoint's with this added. */
#define WIRE_SHARE_SUFFIX ".shm"

enum wire_operation {
    WIRE_SUM = 1,
    WIRE_INFO,
    WIRE_PING,
    WIRE_HELLO,
    WIRE_PART,

    /* For totals. */
    WIRE_CREATE,
    WIRE_FIND,
    WIRE_DROP,
    WIRE_PUSH, /* a whole push of one array */
    /* Any push: its layout, its bytes in any number of requests, and the word to count it. */
    WIRE_BEGIN,
    WIRE_WRITE,
    WIRE_COMMIT,
    /* A pull: the snapshot is taken, its bytes are fetched, and it is freed. */
    WIRE_PULL,
    WIRE_READ,
    WIRE_END,
};

static inline bool wire_is_for_total(enum wire_operation operation)
{
    return operation >= WIRE_CREATE && operation <= WIRE_END;
}

static inline bool wire_has_operands(enum wire_operation operation)
{
    return operation == WIRE_SUM || operation == WIRE_PART || operation == WIRE_PUSH ||
           operation == WIRE_BEGIN || operation == WIRE_WRITE;
}

static inline bool wire_has_result(enum wire_operation operation)
{
    return operation == WIRE_SUM || operation == WIRE_PART || operation == WIRE_READ;
}

static inline bool wire_has_arrays(enum wire_operation operation)
{
    return wire_has_operands(operation) || wire_has_result(operation);
}

/* Whether a client may cut its arrays into requests as it likes. */
static inline bool wire_can_be_cut(enum wire_operation operation)
{
    return operation == WIRE_SUM || operation == WIRE_WRITE || operation == WIRE_READ;
}

/* The others arise in clients only. */
static inline bool wire_carries_status(unsigned status)
{
    return status <= GPUSUM_EXPIRED && status != GPUSUM_DENIED && status != GPUSUM_TIMEOUT;
}

/* What they mean in the packet that opens a session. */
#define SESSION_BLOCK WIRE_PING    /* attach this block; or with a wire_loan, lend one */
#define SESSION_CHANNEL WIRE_HELLO /* serve this channel; or with no memory, make room for one */
#define SESSION_ROOM WIRE_INFO     /* how much room is there for blocks? */

struct wire_frame {
    void *data;
    size_t size;
};

/* Names a shared block. All zeros names none. */
struct wire_token {
    unsigned char bytes[WIRE_TOKEN_SIZE];
};

/* Where an array is: in a shared block, or without a token in a frame. This is its wire layout. */
struct wire_place {
    struct wire_token token;
    uint64_t offset;
};

/* Names a GPU alike in every process, whichever GPUs each can see. */
struct wire_uuid {
    unsigned char bytes[16];
};

/* Follows the pass in a session that asks for a block of GPU memory. This is its wire layout. */
struct wire_loan {
    struct wire_uuid gpu;
    uint64_t size;
};

/* What a GPU block of that many bytes takes, and what both sides map. */
static inline size_t wire_loan_size(size_t size)
{
    return roundup(size, 2 * MIB);
}

/* The answer to a hello, in its wire layout. It is all zeros for a client on another host. */
struct wire_welcome {
    struct wire_token pass; /* shows that a session's client was let in on the socket */
    char socket_name[32];   /* abstract, for sessions; or all zeros */
    uint32_t user;          /* the worker's */
    uint16_t client_port;   /* as the worker sees it, which shows up a balancer; 0 on ipc */
    uint16_t reserved;
};

/* Which chunk of which all-reduce a request is one rank's part of, in its wire layout. Parts meet
 * if their first four fields are the same. */
struct wire_part {
    char name[GPUSUM_MAX_NAME + 1];
    uint64_t group;  /* tells this group from an earlier one of that name */
    uint64_t step;   /* a rank sends no part of a step before it has all the results of the last */
    uint64_t offset; /* of the chunk in the array, in elements */
    uint64_t length; /* of the whole array */
    uint64_t member; /* tells this process from an earlier one of that rank */
    uint16_t rank, size;
    uint32_t wait_ms; /* for the other ranks */
};

enum { WIRE_PUSH_RANK = 8 };

/* What a request for a total is about, in its wire layout. Each operation reads only some of it. */
struct wire_total {
    char name[GPUSUM_MAX_NAME + 1];
    char who[GPUSUM_MAX_NAME + 1];
    uint64_t total;            /* tells this total from another of that name; 0 for any */
    uint64_t sender, sequence; /* name a create, a push or a pull. A sender has one at a time */
    uint64_t offset;           /* of the bytes that are written or read */
    uint64_t pushes;           /* that a pull waits for, or that the snapshot being read holds */
    double weight;
    uint32_t wait_ms; /* for its turn */
    uint32_t age_ms;  /* since the push or pull was first sent. The oldest has the next turn */
    uint32_t again;   /* 1 if an earlier request may already have done this */
    uint32_t rank;    /* of the array in a WIRE_PUSH */
    uint64_t shape[WIRE_PUSH_RANK];
};

/* The answer to any request for a total but a write or a read, in its wire layout. */
struct wire_facts {
    uint64_t worker; /* random, and new at each start */
    uint64_t total, pushes;
    double weight;
    uint64_t counted;                            /* 1 if the push is in the total */
    uint64_t data_size, layout_size, names_size; /* the three parts of a snapshot */
};

/* The frame after a header, which goes with its operation. */
union wire_table {
    double weights[GPUSUM_MAX_OPERANDS];
    struct wire_part part;
    struct wire_total total;
};

struct wire_request {
    enum wire_operation operation;
    uint64_t id;
    uint64_t client;                /* the same on all connections of one client; or 0 */
    const struct wire_part *part;   /* or NULL */
    const struct wire_total *total; /* or NULL */
    /* The rest is for operations that have arrays. A pull has a result type and a mean too. */
    uint64_t count;
    struct sum_spec spec;          /* with the operands that this request brings */
    const void *places;            /* operands + 1 unaligned wire_places, or NULL if none shared */
    const struct wire_frame *data; /* decoded only: the operands that have no token, in order */
};

struct wire_reply {
    gpusum_status status;
    uint64_t id;
    uint64_t element;   /* with GPUSUM_RANGE; with GPUSUM_WAITING, the pushes that a pull lacks */
    uint64_t allowance; /* bytes that the client may have in flight; 0 if it is not told */
};

/* What a request counts for in an allowance, beside its frames: the records that it takes. */
static inline size_t wire_overhead(unsigned operands)
{
    return KIB + (size_t)operands * 192;
}

bool wire_token_set(const struct wire_token *token);

/* The place of operand `index`, or with index == operands that of the result. */
struct wire_place wire_place(const struct wire_request *request, unsigned index);

/* Its weights, its part or its total; or no bytes. */
struct wire_frame wire_table_of(const struct wire_request *request);

void wire_encode_request(unsigned char header[WIRE_REQUEST_SIZE],
                         const struct wire_request *request);

/* Accepts any values. */
gpusum_status wire_check_part(const struct wire_part *part, gpusum_error *err);

/* Copies any text into a zeroed `name`, and checks it. `what` is "a total" or the like. */
gpusum_status wire_set_name(char name[GPUSUM_MAX_NAME + 1], const char *text, const char *what,
                            gpusum_error *err);

/* Checks a whole message of `count` frames, of which only the first WIRE_MAX_FRAMES are read. The
 * request then points into `frames` and `table`. Its id is set even on failure, if there is one. */
gpusum_status wire_decode_request(struct wire_request *request, const struct wire_frame *frames,
                                  size_t count, union wire_table *table, gpusum_error *err);

/* The sizes of the frames that a header calls for. For a header that is not valid they mean
 * nothing, but are within the limits on tables and operands. */
struct wire_outline {
    size_t table_size, types_size, places_size; /* 0 if there is no such frame */
    unsigned operands;
    unsigned type; /* of every operand, if there are no types; any number */
    uint64_t count;
};

struct wire_outline wire_outline(const unsigned char header[WIRE_REQUEST_SIZE]);

void wire_encode_reply(unsigned char header[WIRE_REPLY_SIZE], const struct wire_reply *reply);

gpusum_status wire_decode_reply(struct wire_reply *reply, struct wire_frame header,
                                gpusum_error *err);

/* Checks that a decoded reply and the size of its body are a possible answer to `request`. */
gpusum_status wire_check_reply(const struct wire_reply *reply, size_t body_size,
                               const struct wire_request *request, bool shared_result,
                               gpusum_error *err);

#endif
