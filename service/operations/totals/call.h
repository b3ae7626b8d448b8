/* A request for a total, from when it is posted until it is answered. */
#ifndef SERVICE_OPERATIONS_TOTALS_CALL_H
#define SERVICE_OPERATIONS_TOTALS_CALL_H

#include "service/operations/arrays.h"
#include "service/operations/work.h"

struct total_call {
    struct totals_thread *thread;
    struct link link;
    enum wire_operation operation;
    struct wire_total wire;
    struct sum_spec spec;
    uint64_t count, client;
    nanos born, deadline;
    bool checked;      /* it has been found sound, and lacks only room */
    bool lacks_pushes; /* a pull waits for those, and not for its turn */

    struct request_arrays arrays;
    struct array items[2];
    struct block *blocks[2];

    /* While a device copies its bytes. */
    struct transfer *transfer;
    struct link in_transfer;
    struct work work;
    struct array staged;
};

/* Tries a call. With GPUSUM_OK it has been answered, or its copy has started. With GPUSUM_WAITING,
 * which needs no message, it will be tried again. Anything else is its answer. */
typedef gpusum_status call_server(struct total_call *call, gpusum_error *err);

call_server serve_create, serve_find, serve_drop;
call_server serve_push, serve_begin, serve_write, serve_commit;
call_server serve_pull, serve_read, serve_end;

/* The total that it names, unless that is missing or lost. */
gpusum_status call_find_total(const struct total_call *call, struct total **total,
                              gpusum_error *err);

/* The facts of a total, with none of a push or a snapshot. */
struct wire_facts call_facts(const struct total_call *call, const struct total *total);

/* These free the call. The first takes no facts for a write or a read, and returns GPUSUM_OK. The
 * second puts the total's name before the message. A call that is refused during its copy, as
 * happens only when the worker stops, stays with its transfer. */
gpusum_status call_answer(struct total_call *call, const struct wire_facts *facts);
void call_refuse(struct total_call *call, const gpusum_error *err);

/* Answers that its wait is over, and says what for. */
void call_refuse_waiting(struct total_call *call);

#endif
