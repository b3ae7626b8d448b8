/* One request's worth of work: a range of one job, or a pack of several small pairs end to end. It
 * belongs to the lane that has it in flight, and otherwise to the scheduler. */
#ifndef CLIENT_CHUNK_H
#define CLIENT_CHUNK_H

#include "client/lib/push.h"

/* Cuts are multiples of this many elements, so chunks are aligned as well as their job. */
enum { CUT_STEP = 64 };

struct chunk {
    struct link link;
    size_t first, count; /* in elements; `first` is 0 for a pack */
    size_t load;         /* the bytes that it counts for while it is in flight */
    bool shares_blocks;  /* arrays in shared blocks stay there, and do not travel in frames */

    /* Set by each sending. */
    uint64_t id;
    nanos sent_at;
    uint64_t delivered_before; /* see struct window */

    /* The transport's. */
    void *buffer;
    atomic_uint lent; /* frames that another thread may still read */

    size_t job_count;
    struct job *jobs[];
};

static inline bool chunk_is_pack(const struct chunk *chunk)
{
    return chunk->job_count > 1;
}

/* Whether its operands have to be copied together, as they are in several pieces or on a GPU. */
static inline bool chunk_is_scattered(const struct chunk *chunk)
{
    return chunk_is_pack(chunk) || push_gathers(chunk->jobs[0]) || job_is_on_gpu(chunk->jobs[0]);
}

/* Whether its job has failed in a way that this chunk cannot change. */
static inline bool chunk_is_moot(const struct chunk *chunk)
{
    const struct job *job = chunk->jobs[0];
    return job->status && (job->status != GPUSUM_RANGE || job->element < chunk->first);
}

static inline struct framing chunk_framing(const struct chunk *chunk)
{
    return job_framing(chunk->jobs[0], chunk->shares_blocks);
}

/* In these, `index` is an operand's, or the number of operands for the result. */

/* The shared block that the worker finds an array in, or NULL if the array travels in a frame. */
struct block *chunk_block(const struct chunk *chunk, unsigned index);

/* Where the chunk's part of an array starts. Not for a pack, or a push that gathers. */
char *chunk_start(const struct chunk *chunk, unsigned index);

/* Copies an operand out of the callers' arrays. `streaming` writes a large pack past the caches.
 * Only a push's reader or a GPU can make it fail. */
gpusum_status chunk_gather(const struct chunk *chunk, unsigned index, char *to, bool streaming,
                           gpusum_error *err);

/* Copies the result into the callers' arrays. Only a GPU can make it fail. */
gpusum_status chunk_scatter(const struct chunk *chunk, const char *result, gpusum_error *err);

/* Its header, without places, a part or a total. */
struct wire_request chunk_request(const struct chunk *chunk, uint64_t client);

#endif
