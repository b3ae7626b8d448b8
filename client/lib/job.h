/* A job that the library has accepted. From its submission to its completion, the fields from
 * `link` on are under the scheduler's lock. Those before it change only between the steps of a
 * push, under that lock and while no chunk of it exists. */
#ifndef CLIENT_JOB_H
#define CLIENT_JOB_H

#include "client/lib/blocks.h"
#include "common/list.h"

struct job_array {
    char *data;
    struct block *block; /* or NULL */
    struct gpu *gpu;     /* NULL in the host's memory, and only then may the CPU touch `data` */
};

/* Finds the block and the GPU of a caller's array of at least a byte, and waits until the caller's
 * GPU work leaves it alone. `caller` is NULL if it says that the array is in the host's memory. */
gpusum_status job_array_find(struct job_array *array, const void *data, size_t bytes,
                             const gpusum_gpu *caller, struct blocks *blocks, gpusum_error *err);

/* Lets go of its block. It may be called twice. */
void job_array_release(struct job_array *array);

/* Which of a request's arrays travel in frames. The others are in shared blocks. */
struct framing {
    unsigned operands;
    bool result;
    size_t bytes; /* of one element of them all */
};

/* How one rank's share of an all-reduce is cut, which must be the same on every rank. */
struct parts {
    struct wire_part first;
    size_t length; /* in elements, of all but the last */
};

/* What a job asks of a total. The lane that is about to send a chunk of it fills in a copy. */
struct total_request {
    struct wire_total table;
    struct wire_facts facts; /* the answer */
    nanos began_at;          /* 0 until it is first sent */
    unsigned attempts;       /* requests that would have done it, had they succeeded */
    bool is_push;            /* it is within a struct push */
};

struct job {
    struct batch *batch; /* its memory */
    uint64_t tag;
    pthread_cond_t *caller; /* waits for it in a blocking call; NULL if it was submitted */
    nanos since;
    struct framing framing; /* on a connection that shares blocks */
    enum wire_operation operation;
    struct sum_spec spec;
    const struct parts *parts;   /* with WIRE_PART; else NULL */
    struct total_request *total; /* with an operation on a total; else NULL */
    size_t count; /* 1 if it has no arrays, so that it is cut and finished like a sum */

    struct link link;
    bool packable;
    atomic_bool done;      /* for its `caller` */
    atomic_bool withdrawn; /* by its `caller` */
    unsigned chunks;       /* not yet settled. A pack has whole jobs, and is in neither count */
    size_t issued;         /* elements that have been cut into chunks */
    gpusum_status status;
    uint64_t element;
    char *text; /* the error's message, or an info's answer */

    struct job_array arrays[]; /* the operands and then the result; weights and types follow */
};

/* The jobs of a batch lie end to end, and are walked in order by one core after another. Fetching
 * this many bytes ahead hides the misses. */
enum { JOB_PREFETCH = 4096 };

static inline void job_prefetch_later(const struct job *job)
{
    for (size_t line = 0; line < sizeof *job + CACHE_LINE; line += CACHE_LINE)
        __builtin_prefetch((const char *)job + JOB_PREFETCH + line, 1);
}

/* Checks the requests, and makes a list of them all or of none. */
gpusum_status jobs_new(struct link *jobs, const gpusum_job *requests, size_t count,
                       struct blocks *blocks, gpusum_error *err);

/* Checks one rank's request for an all-reduce. `parts` must outlast the job. */
gpusum_status job_new_share(struct job **job, const gpusum_job *request, const struct parts *parts,
                            struct blocks *blocks, gpusum_error *err);

/* A ping or an info. */
gpusum_status job_new_query(struct job **job, enum wire_operation operation, gpusum_error *err);

/* A job with no step yet, and `extra` bytes after it for the caller. NULL if out of memory. */
struct job *job_new_blank(size_t extra, void **room);

/* Makes it a fresh job for `count` elements of one array, which is the operand or the result as the
 * operation has it; or for none, if `array` is NULL. It takes a use of the array's block. */
void job_set_step(struct job *job, enum wire_operation operation, const struct job_array *array,
                  gpusum_type type, size_t count);

static inline const struct job_array *job_out(const struct job *job)
{
    return &job->arrays[job->spec.operands];
}

/* Sets its `framing` from where its arrays are. */
void job_note_framing(struct job *job);

struct framing job_framing(const struct job *job, bool shares_blocks);

/* Whether any of its arrays is. */
bool job_is_on_gpu(const struct job *job);

/* The bytes of one element of all its arrays. */
size_t job_element_bytes(const struct job *job);

/* Whether running any part of it twice could give another sum. */
bool job_adds_in_shared_place(const struct job *job);

/* Records an error. Of several of one kind it keeps that with the lowest element, and an element
 * out of range yields to any other kind. */
void job_fail(struct job *job, const gpusum_error *cause);

/* Whether the worker of that contact_id has refused to attach one of its blocks. */
bool job_was_refused_by(const struct job *job, uint64_t worker);

/* Puts "PREFIX: " before its message, if it has failed. */
void job_prefix_message(struct job *job, const char *prefix);

/* Adds to the message of a failed job, if its output is in a block that has become unsafe. */
void job_warn_of_unsafe_output(struct job *job);

/* Lets go of the caller's memory. */
void job_release(struct job *job);

gpusum_status job_outcome(const struct job *job, gpusum_error *err);

void job_free(struct job *job);
void jobs_free(struct link *jobs);

#endif
