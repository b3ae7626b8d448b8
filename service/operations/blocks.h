/* The clients' shared blocks, by token: host memory that they have brought, and GPU memory that
 * they have been lent. Any thread may call these. */
#ifndef SERVICE_OPERATIONS_BLOCKS_H
#define SERVICE_OPERATIONS_BLOCKS_H

#include "protocol/wire.h"
#include "service/operations/mapping.h"

struct blocks {
    struct gauge *memory;     /* limits.shared_memory */
    struct gauge *gpu_memory; /* limits.gpu_memory */
    int gpu;                  /* to pin through and to lend from, or -1 */
    pthread_mutex_t lock;
    pthread_cond_t released;
    void *by_token;
};

struct block {
    struct wire_token token; /* first, as the key in the tree */
    struct blocks *blocks;
    struct mapping mapping;
    unsigned holds; /* by requests; under the lock */
};

void blocks_init(struct blocks *blocks, struct stats *stats, int gpu);

/* Maps and pins a memfd, and gives it a token. This is slow. */
gpusum_status blocks_attach(struct blocks *blocks, int memfd, struct block **block,
                            gpusum_error *err);

/* The same for fresh GPU memory. The caller hands `*fd` to the client, and closes it. */
gpusum_status blocks_lend(struct blocks *blocks, const struct wire_loan *loan, struct block **block,
                          int *fd, gpusum_error *err);

/* Withdraws the token, waits until no request holds the block, and frees it. This is slow. */
void block_detach(struct block *block);

/* Finds `bytes` at a place, and keeps them mapped until block_release. */
gpusum_status blocks_hold(struct blocks *blocks, const struct wire_place *place, size_t bytes,
                          struct block **block, char **data, gpusum_error *err);

void block_release(struct block *block);

static inline bool blocks_share_memory(const struct block *a, const struct block *b)
{
    return a == b ||
           (!a->mapping.on_gpu && !b->mapping.on_gpu && a->mapping.inode == b->mapping.inode);
}

#endif
