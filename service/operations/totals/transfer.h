/* A push or a pull that has been given room on its total's device.
 *
 *   a push   takes writes    -> is ready once committed -> is folded, and ends
 *   a pull   is ready at once -> is rounded, takes reads -> is ended by its client
 *
 * Either also ends when its client falls silent, its sender starts another, or its total is
 * dropped. Its buffer is given back only once no device is copying to or from it. */
#ifndef SERVICE_OPERATIONS_TOTALS_TRANSFER_H
#define SERVICE_OPERATIONS_TOTALS_TRANSFER_H

#include "common/error.h"
#include "service/operations/totals/call.h"
#include "service/operations/totals/ranges.h"
#include "service/totals/staged.h"

struct transfer {
    struct totals_thread *thread;
    struct total *total; /* NULL once it has ended */
    struct link link;    /* in the total's transfers, or then in the thread's `ended` */
    struct link in_ready;
    uint64_t sender, sequence, client;
    bool is_pull;
    nanos active_at;

    struct staged staged;
    size_t size;
    struct link copies; /* calls */

    /* Of a push. */
    struct ranges written;
    bool spoilt;  /* its bytes cannot be trusted */
    bool awaited; /* a commit waits for its copies */

    /* Of a pull. */
    struct wire_facts facts;
    gpusum_error failure; /* of its rounding; GPUSUM_WAITING until that is done */
};

/* The transfer that a call is about, or NULL. It ends an earlier one of that sender. */
gpusum_status transfer_find(const struct total_call *call, struct total *total,
                            struct transfer **transfer, gpusum_error *err);

/* Whether it is this call's turn to ask for room. */
bool transfer_may_start(const struct total_call *call, const struct total *total);

/* Takes over `staged` and gives it a buffer of `size` bytes, unless it fails. */
gpusum_status transfer_start(struct total_call *call, struct total *total,
                             const struct staged *staged, size_t size, struct transfer **transfer,
                             gpusum_error *err);

/* Notes that the call lacks memory, if that is what `status` says. Returns the status. */
gpusum_status transfer_note_shortage(struct total_call *call, gpusum_status status);

/* Whether the call's bytes lie within it. */
gpusum_status transfer_check_range(const struct transfer *transfer, const struct total_call *call,
                                   gpusum_error *err);

/* Has a device copy the call's bytes, in or out. The call is then posted again. */
void transfer_copy(struct transfer *transfer, struct total_call *call, struct range range);

/* For such a call. False if the transfer has ended meanwhile. */
bool transfer_copied(struct total_call *call);

void transfer_end(struct transfer *transfer);
void transfers_end(struct total *total);

/* Ends those whose clients have fallen silent. */
void transfers_sweep(struct total *total, nanos now);

/* Frees them all, once no device is copying. */
void transfers_close(struct totals_thread *thread);

/* What the thread does with a call whose copy has ended. */
call_server push_copied, pull_copied;

/* What it does with a transfer that is ready. These take it off that list, and fail only with
 * GPUSUM_DEVICE. */
gpusum_status push_fold(struct transfer *transfer, gpusum_error *err);
gpusum_status pull_round(struct transfer *transfer, gpusum_error *err);

/* The answer to a write, commit or read that finds no transfer. */
static inline gpusum_status transfer_expired(gpusum_error *err)
{
    return FAIL(err, GPUSUM_EXPIRED, "the worker has let go of this push or pull; begin it again");
}

#endif
