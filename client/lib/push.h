/* A push, as one job that goes through several steps. "Totals" in docs/protocol.md has the
 * dialogue.
 *
 *   PUSH                       a small array, or one in a shared block, in a single request
 *   BEGIN -> WRITE -> COMMIT   anything else; a write is cut into chunks like a sum
 *
 * After its reader has failed it sends END. A step that the worker leaves waiting is taken again.
 * If the worker has let go of the push, it starts over from BEGIN under the same sender and
 * sequence, so it still counts only once. */
#ifndef CLIENT_PUSH_H
#define CLIENT_PUSH_H

#include "client/lib/job.h"
#include "client/lib/senders.h"
#include "protocol/layout.h"

struct push {
    struct total_request request;
    struct senders *senders;
    struct sender *sender; /* NULL until it is first sent, so that a long batch needs only a few */
    struct layout layout;  /* with the caller's `data` */
    struct job_array data; /* if the tensors lie end to end as the layout has them; else NULLs */
    struct gpu **gpus;     /* of each of several tensors; NULL unless the caller gave `gpu` */
    gpusum_reader *read;
    void *context;
    unsigned starts;
    gpusum_status failure; /* of its reader */
    char *failure_text;
};

/* What all pushes to one total have in common. */
struct push_target {
    struct wire_total table;
    struct senders *senders;
    struct blocks *blocks;
};

/* Checks the request. */
gpusum_status push_new(struct job **job, const struct push_target *target,
                       const gpusum_push *request, gpusum_error *err);

/* NULL for any other job. */
static inline struct push *job_push(const struct job *job)
{
    return job->total && job->total->is_push ? CONTAINER_OF(job->total, struct push, request)
                                             : nullptr;
}

/* The first GPU that its tensors are on, if that has over half of their bytes; or NULL. */
struct gpu *push_main_gpu(const struct push *push);

/* Has a push that has not started take its bytes from a copy, and takes over that block's use. */
void push_move(struct job *job, struct job_array copy);

/* For a lane that is about to send a chunk of it, of which `framed` bytes travel in frames. With
 * GPUSUM_EXPIRED it is too large for one request on that connection. */
gpusum_status push_prepare(const struct job *job, size_t framed, bool shares_memory,
                           gpusum_error *err);

/* Whether the bytes of its step have to be put together by push_gather. */
static inline bool push_gathers(const struct job *job)
{
    return job_push(job) && job->spec.operands && !job->arrays[0].data;
}

gpusum_status push_gather(const struct push *push, uint64_t offset, char *to, size_t bytes,
                          gpusum_error *err);

/* For a push whose step has ended. True if it has been given another; false if its outcome is
 * final. */
bool push_advance(struct job *job);

/* Lets go of the caller's memory. It may be called twice. */
void push_release(struct push *push);

#endif
