/* Where slabs get summed: on workers, or in this process. Each gives the same bits. */
#ifndef CLIENT_CLI_ADD_BACKEND_H
#define CLIENT_CLI_ADD_BACKEND_H

#include "client/cli/cli.h"
#include "protocol/sum.h"

struct backend {
    const char *name; /* for messages */

    /* The sizes and the number of threads with which it is quickest. */
    size_t slab_bytes;        /* of all the operands together */
    size_t min_operand_bytes; /* a slab of hundreds of operands grows instead of going below this */
    unsigned max_threads;
    size_t bytes_worth_a_thread; /* of inputs and result; a thread takes time to set up */
    bool shares_blocks; /* whether arrays from gpusum_alloc reach the worker with no copy */

    gpusum_client *client; /* NULL in this process */
};

/* Connects to the workers. If the user named none and nothing listens at the default endpoint, it
 * chooses this process and says so on stderr. The caller closes it, after a failure too. */
gpusum_status backend_open(struct backend *backend, const struct cli_worker *worker,
                           gpusum_error *err);

/* As gpusum_sum. Any number of threads may call it at once. */
gpusum_status backend_sum(const struct backend *backend, const struct sum_spec *spec,
                          const void *const *operands, void *out, size_t count, gpusum_error *err);

/* Frees its blocks too. A zeroed backend is allowed. */
void backend_close(struct backend *backend);

#endif
