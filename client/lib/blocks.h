/* The memory from gpusum_alloc and gpusum_alloc_gpu. Any thread may call these.
 *
 * Each block is a fresh mapping that is never recycled, so whatever a worker still writes to a
 * freed one lands in pages that this process no longer has. */
#ifndef CLIENT_BLOCKS_H
#define CLIENT_BLOCKS_H

#include <stdatomic.h>

#include "client/lib/gpus.h"
#include "client/lib/session.h"

struct block {
    char *data;
    size_t size;
    int memfd;       /* -1 unless a worker shares it in the host's memory */
    struct gpu *gpu; /* NULL in the host's memory */
    bool lent;       /* by a worker. It outlasts that worker, but no other can use it */
    bool is_scratch;
    struct block *next_spare;
    atomic_size_t uses;              /* by the arrays of unfinished jobs */
    atomic_uint_fast64_t refused_by; /* the contact_id of a worker that would not attach it */
    atomic_bool unsafe;              /* a worker that stopped answering may still write to it */

    pthread_mutex_t lock; /* held while attaching */
    int session;          /* -1 while it is not attached */
    uint64_t worker;      /* the contact_id of the one that it is attached to */
    struct wire_token token;
};

struct blocks {
    const struct settings *settings;
    int stop_fd;
    atomic_bool any; /* has ever been made; until then, jobs skip the lock */
    pthread_mutex_t lock;
    void *by_address;
    struct block *spares; /* scratch blocks that no call is using */
    bool has_contact;
    struct contact contact;
    struct gpus gpus;
};

void blocks_init(struct blocks *blocks, const struct settings *settings, int stop_fd);
void blocks_destroy(struct blocks *blocks);

/* Notes how to reach the worker that last answered a hello; NULL if it cannot share memory. */
void blocks_set_contact(struct blocks *blocks, const struct contact *contact);

/* In the host's memory if `gpu` is NULL. */
gpusum_status blocks_alloc(struct blocks *blocks, struct gpu *gpu, size_t bytes, void **pointer,
                           gpusum_error *err);
gpusum_status blocks_free(struct blocks *blocks, void *pointer, gpusum_error *err);

/* A lent block of at least that size for one call, or NULL if there is none to be had. Getting one
 * from the worker is slow, so those that are given back are kept. */
struct block *blocks_take_scratch(struct blocks *blocks, struct gpu *gpu, size_t bytes);
void blocks_give_back_scratch(struct blocks *blocks, struct block *block);

/* Whether it is a GPU block that the present worker can use. NULL is allowed. */
bool blocks_is_on_loan(struct blocks *blocks, struct block *block);

/* Finds the block that an array is in and adds to its `uses`, or sets `*block` to NULL. */
gpusum_status blocks_use(struct blocks *blocks, const void *data, size_t bytes,
                         struct block **block, gpusum_error *err);

static inline bool block_is_shared(const struct block *block)
{
    return block && (block->memfd >= 0 || block->lent);
}

/* The token by which `worker` knows a shared block. It blocks to attach the block if that worker is
 * a new one. Then it gives GPUSUM_TIMEOUT if there is no answer, and GPUSUM_NO_BLOCK after a
 * refusal. */
gpusum_status block_token(struct blocks *blocks, struct block *block, const struct contact *worker,
                          nanos deadline, struct wire_token *token, gpusum_error *err);

/* Notices if the worker has ended the block's session, so that block_token attaches it again. */
void block_check_session(struct block *block);

#endif
