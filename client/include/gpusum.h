/* libgpusum: add arrays on gpu-sum workers.
 *
 * Every job that the library accepts completes exactly once, with the right sum or an error. From
 * the call that takes a job until its completion, the job's arrays belong to the library: do not
 * write the operands, touch the output, or free either. Afterwards the library never touches them.
 * After a failure each element of the output holds either its old value or its sum; in a shared
 * block it may hold anything.
 *
 * Any number of threads may use one client at once; only gpusum_close must be called alone. A
 * client does not cross fork(): in the child, calls fail and gpusum_close does nothing. The library
 * never prints, exits, handles signals or changes process-wide settings, and no call is a
 * cancellation point.
 *
 * A function that returns a status also writes it, with a message, to `err` unless that is NULL. */
#ifndef GPUSUM_H
#define GPUSUM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <gpusum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUSUM_API __attribute__((visibility("default")))

/* The most jobs that may be submitted and not yet collected. */
#define GPUSUM_MAX_JOBS (1 << 22)

#define GPUSUM_MAX_LANES 64
#define GPUSUM_MAX_CHUNK_SIZE ((size_t)16 << 20)

typedef struct gpusum_client gpusum_client;
typedef struct gpusum_group gpusum_group;
typedef struct gpusum_total gpusum_total;

/* Set `size` to sizeof(gpusum_options). Any other field left zero takes its default. */
typedef struct gpusum_options {
    size_t size;
    double timeout;              /* seconds without progress before a job fails; 10 */
    const char *key_file;        /* this client's secret key, from `gpu-sum keygen`; plain text */
    const char *worker_key_file; /* the workers' public key; goes with key_file */
    unsigned lanes;              /* most connections to each endpoint; from the cores */
    size_t chunk_size;           /* most bytes of each operand of a pair in a message; 1 MiB */

    /* A blocking call asks this about every 100 ms, on the caller's thread, and it may call the
     * library. To end the call with GPUSUM_WITHDRAWN, return true until the call has returned. */
    bool (*interrupted)(void *context);
    void *context;
} gpusum_options;

/* Says that a call's arrays may be in GPU memory, any of them or all. The call first waits for the
 * work that is queued on `stream`. Once its job is complete, any stream may use the arrays. */
typedef struct gpusum_gpu {
    void *stream; /* a cudaStream_t or a CUstream; NULL for the default stream */
    bool ready;   /* no queued work uses the arrays, so there is no stream to wait for */
} gpusum_gpu;

/* One sum: out[i] = the sum of the operands' [i]. Fields left zero take their defaults. Arrays need
 * no alignment. `out` may be one of the operands if the element sizes match, and must not overlap
 * them otherwise. */
typedef struct gpusum_job {
    uint64_t tag;         /* comes back in the completion */
    gpusum_type type;     /* of every operand; 0 if `types` is given */
    gpusum_type out_type; /* of the result; the operands' own, or NumPy's promotion of them */
    size_t count;         /* elements in each array */
    void *out;

    /* Either a pair, or a list of 1 to GPUSUM_MAX_OPERANDS. All the lists are copied. */
    const void *a, *b;
    const void *const *operands;
    size_t operand_count;
    const double *weights; /* one for each operand, or NULL */

    bool mean; /* divide by the sum of the weights, or by the number of operands */
    gpusum_overflow overflow;
    const gpusum_type *types; /* one for each operand, or NULL */
    const gpusum_gpu *gpu;    /* NULL if every array is in the host's memory */
} gpusum_job;

typedef struct gpusum_completion {
    uint64_t tag;
    gpusum_error error; /* error.status is GPUSUM_OK when the output holds the sum */
} gpusum_completion;

/* Fills `to` with whole elements of a tensor, from `offset` bytes into it. The library's threads
 * call it, several at once, in any order, and maybe again for the same bytes. A failure, which it
 * writes to `err`, fails the push. It must not call the library. */
typedef gpusum_status gpusum_reader(void *context, size_t tensor, uint64_t offset, void *to,
                                    size_t bytes, gpusum_error *err);

/* One contribution to a total. Fields left zero take their defaults. All but the tensors' data is
 * copied. */
typedef struct gpusum_push {
    uint64_t tag; /* comes back in the completion */
    const gpusum_tensor *tensors;
    size_t tensor_count;
    const char *who;      /* a second push under this name is GPUSUM_DUPLICATE */
    const double *weight; /* NULL for 1 */
    const char *metadata; /* a JSON object of strings; a total keeps what its pushes agree on */
    gpusum_reader *read;  /* in place of the tensors' `data`, for what is not in memory */
    void *context;
    const gpusum_gpu *gpu; /* NULL if every tensor is in the host's memory */
    uint64_t reserved[1];  /* zero */
} gpusum_push;

/* How to take a snapshot of a total. Fields left zero take their defaults. */
typedef struct gpusum_pull {
    bool mean;            /* divide by the sum of the weights */
    bool deferred;        /* leave the data with the worker, for gpusum_snapshot_read */
    gpusum_type out_type; /* the type that was pushed */
    uint64_t wait;        /* until the total has this many pushes */
    double deadline;      /* seconds to wait for them; no limit */
    uint64_t reserved[2]; /* zero */
} gpusum_pull;

/* A total as it was at one moment. Everything that it points to is its own. */
typedef struct gpusum_snapshot {
    uint64_t pushes;
    double weight;                   /* of them all */
    const char *const *contributors; /* of those that gave a name, in order of arrival */
    size_t contributor_count;
    const gpusum_tensor *tensors; /* in the order of the first push */
    size_t tensor_count;
    const char *metadata; /* or NULL */
    uint64_t size;        /* of the data: the tensors end to end, the widest types first */
} gpusum_snapshot;

/* Connects to a comma-separated list of tcp:// and ipc:// endpoints, and returns once a worker has
 * answered. NULL endpoints mean $GPUSUM_ENDPOINT, or else GPUSUM_DEFAULT_ENDPOINT. `options` may be
 * NULL. A worker on this host is then reached through shared memory, unless $GPUSUM_SOCKET_ONLY
 * is 1. */
GPUSUM_API gpusum_status gpusum_connect(gpusum_client **client, const char *endpoints,
                                        const gpusum_options *options, gpusum_error *err);

/* Abandons unfinished jobs and frees the client with all its blocks, groups and handles of totals.
 * NULL is allowed. */
GPUSUM_API void gpusum_close(gpusum_client *client);

/* out = a + b. Blocks until it is done. */
GPUSUM_API gpusum_status gpusum_add(gpusum_client *client, gpusum_type type, const void *a,
                                    const void *b, void *out, size_t count, gpusum_error *err);

/* Runs any one job. Blocks until it is done. */
GPUSUM_API gpusum_status gpusum_sum(gpusum_client *client, const gpusum_job *job,
                                    gpusum_error *err);

/* Starts a batch in the background: all of it, or on an error none of it. Jobs run in any order, so
 * none may write what another reads or writes. `jobs` itself is free for reuse on return. */
GPUSUM_API gpusum_status gpusum_submit(gpusum_client *client, const gpusum_job *jobs, size_t count,
                                       gpusum_error *err);

/* Collects up to `capacity` completions of submitted jobs, and sets `*count`. Waits for the first
 * for up to `timeout_ms` (-1: no limit), but not at all when every job has been collected. Finding
 * none is not an error. */
GPUSUM_API gpusum_status gpusum_wait(gpusum_client *client, gpusum_completion *completions,
                                     size_t capacity, size_t *count, int timeout_ms,
                                     gpusum_error *err);

/* Gives up the jobs and pushes that have been submitted so far, and does not wait. Each still
 * completes: soon, and with GPUSUM_WITHDRAWN unless it has finished. */
GPUSUM_API gpusum_status gpusum_withdraw(gpusum_client *client, gpusum_error *err);

/* A descriptor that polls as readable while completions wait. Do not read or close it. */
GPUSUM_API int gpusum_fd(const gpusum_client *client);

/* Gives a zeroed, page-aligned block, which forked children share. When the client's only worker is
 * on this host, that shares and pins it too, and arrays anywhere in it are not copied. */
GPUSUM_API gpusum_status gpusum_alloc(gpusum_client *client, size_t bytes, void **pointer,
                                      gpusum_error *err);

/* Gives a zeroed block on the GPU that CUDA numbers `device`. If the client's only worker is on
 * this host and has that as its first GPU, the worker lends the block. Arrays in it are then not
 * copied. */
GPUSUM_API gpusum_status gpusum_alloc_gpu(gpusum_client *client, int device, size_t bytes,
                                          void **pointer, gpusum_error *err);

/* Frees a block of either kind, unless an unfinished job uses it. NULL is allowed. */
GPUSUM_API gpusum_status gpusum_free(gpusum_client *client, void *pointer, gpusum_error *err);

/* Joins the group of that name as `rank`, from 0 to `size` - 1, and returns once every rank has.
 * All ranks must list the same endpoints, in any order. */
GPUSUM_API gpusum_status gpusum_group_join(gpusum_client *client, const char *name, unsigned rank,
                                           unsigned size, gpusum_group **group, gpusum_error *err);

/* Sets `job->out` to the sum of every rank's `job->a`, with the bits that gpusum_sum gives for
 * those operands in rank order. The job has no other operands, weights or types, and its result is
 * at least as large as its operand. Every rank makes the same calls in the same order, one at a
 * time, and each blocks until it is done. After any failure but a bad argument, the group can only
 * be left. */
GPUSUM_API gpusum_status gpusum_all_reduce(gpusum_group *group, const gpusum_job *job,
                                           gpusum_error *err);

/* Frees the group, and waits for no other rank. NULL is allowed. */
GPUSUM_API void gpusum_group_leave(gpusum_group *group);

/* Creates an empty total, and gives a handle that any number of threads may use. A name is UTF-8
 * text. All users of a total must list the same endpoints, in any order. */
GPUSUM_API gpusum_status gpusum_total_create(gpusum_client *client, const char *name,
                                             gpusum_total **total, gpusum_error *err);

/* Gives a handle of a total that exists. It never leads to a later total of that name. */
GPUSUM_API gpusum_status gpusum_total_open(gpusum_client *client, const char *name,
                                           gpusum_total **total, gpusum_error *err);

/* Adds to a total, wholly and once, or not at all. Blocks until it is done. */
GPUSUM_API gpusum_status gpusum_total_push(gpusum_total *total, const gpusum_push *push,
                                           gpusum_error *err);

/* As gpusum_submit, for pushes. gpusum_wait collects their completions. */
GPUSUM_API gpusum_status gpusum_total_submit(gpusum_total *total, const gpusum_push *pushes,
                                             size_t count, gpusum_error *err);

/* Takes a snapshot, which the caller frees. `how` may be NULL. */
GPUSUM_API gpusum_status gpusum_total_pull(gpusum_total *total, const gpusum_pull *how,
                                           gpusum_snapshot **snapshot, gpusum_error *err);

/* Fetches bytes of a deferred snapshot's data; several threads may at once. After a restart or a
 * long pause the worker no longer has the snapshot. If the total has grown since then, this fails
 * with GPUSUM_LOST. */
GPUSUM_API gpusum_status gpusum_snapshot_read(gpusum_snapshot *snapshot, uint64_t offset, void *to,
                                              size_t bytes, gpusum_error *err);

/* The same, where `to` may be in GPU memory. */
GPUSUM_API gpusum_status gpusum_snapshot_read_gpu(gpusum_snapshot *snapshot, uint64_t offset,
                                                  void *to, size_t bytes, const gpusum_gpu *gpu,
                                                  gpusum_error *err);

/* Free a deferred one before its client is closed. NULL is allowed. */
GPUSUM_API void gpusum_snapshot_free(gpusum_snapshot *snapshot);

/* Deletes the total of that name for all its users, even one that is lost. */
GPUSUM_API gpusum_status gpusum_total_drop(gpusum_client *client, const char *name,
                                           gpusum_error *err);

/* Frees the handle, and leaves the total and any submitted pushes as they are. NULL is allowed. */
GPUSUM_API void gpusum_total_close(gpusum_total *total);

/* One worker's devices, settings and counters as JSON text, which the caller frees with free(). */
GPUSUM_API gpusum_status gpusum_info(gpusum_client *client, char **json, gpusum_error *err);

/* "ok", "invalid" ... */
GPUSUM_API const char *gpusum_status_name(gpusum_status status);

#ifdef __cplusplus
}
#endif

#endif
