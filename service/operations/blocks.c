#include "service/operations/blocks.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/random.h"

static int compare_tokens(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct wire_token));
}

void blocks_init(struct blocks *blocks, struct stats *stats, int gpu)
{
    *blocks =
        (struct blocks){&stats->shared_memory, &stats->gpu_memory, gpu,
                        .lock = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER};
}

static void close_mapping(const struct blocks *blocks, struct mapping *mapping)
{
    mapping_close(mapping, blocks->gpu, mapping->on_gpu ? blocks->gpu_memory : blocks->memory);
}

/* Takes over the mapping, even after a failure. */
static gpusum_status add(struct blocks *blocks, struct mapping *mapping, struct block **added,
                         gpusum_error *err)
{
    struct block *block = malloc(sizeof *block);
    if (!block) {
        close_mapping(blocks, mapping);
        return FAIL(err, GPUSUM_LIMIT, "the worker is out of memory");
    }
    *block = (struct block){.blocks = blocks, .mapping = *mapping};
    gpusum_status status =
        random_fill(&block->token, sizeof block->token, err) ? GPUSUM_LIMIT : GPUSUM_OK;

    pthread_mutex_lock(&blocks->lock);
    if (!status && !tsearch(block, &blocks->by_token, compare_tokens))
        status = FAIL(err, GPUSUM_LIMIT, "the worker is out of memory");
    pthread_mutex_unlock(&blocks->lock);
    if (status)
        block_detach(block);
    else
        *added = block;
    return status;
}

gpusum_status blocks_attach(struct blocks *blocks, int memfd, struct block **block,
                            gpusum_error *err)
{
    struct mapping mapping;
    gpusum_status status = mapping_open(&mapping, memfd, blocks->gpu, blocks->memory, err);
    return status ? status : add(blocks, &mapping, block, err);
}

gpusum_status blocks_lend(struct blocks *blocks, const struct wire_loan *loan, struct block **block,
                          int *fd, gpusum_error *err)
{
    struct mapping mapping;
    int lent;
    gpusum_status status =
        mapping_lend(&mapping, loan, blocks->gpu, blocks->gpu_memory, &lent, err);
    if (status)
        return status;
    if ((status = add(blocks, &mapping, block, err)))
        close(lent);
    else
        *fd = lent;
    return status;
}

void block_detach(struct block *block)
{
    struct blocks *blocks = block->blocks;
    pthread_mutex_lock(&blocks->lock);
    tdelete(block, &blocks->by_token, compare_tokens);
    while (block->holds)
        pthread_cond_wait(&blocks->released, &blocks->lock);
    pthread_mutex_unlock(&blocks->lock);
    close_mapping(blocks, &block->mapping);
    free(block);
}

gpusum_status blocks_hold(struct blocks *blocks, const struct wire_place *place, size_t bytes,
                          struct block **held, char **data, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&blocks->lock);
    struct block **found = tfind(&place->token, &blocks->by_token, compare_tokens);
    size_t size = found ? (*found)->mapping.size : 0;
    if (!found) {
        status = FAIL(err, GPUSUM_NO_BLOCK, "no attached block has that token");
    } else if (place->offset > size || bytes > size - place->offset) {
        status = FAIL(err, GPUSUM_INVALID,
                      "%zu bytes at offset %" PRIu64 " pass the end of a block of %zu bytes", bytes,
                      place->offset, size);
    } else {
        *held = *found;
        *data = (*found)->mapping.data + place->offset;
        (*found)->holds++;
    }
    pthread_mutex_unlock(&blocks->lock);
    return status;
}

void block_release(struct block *block)
{
    struct blocks *blocks = block->blocks;
    pthread_mutex_lock(&blocks->lock);
    if (--block->holds == 0)
        pthread_cond_broadcast(&blocks->released);
    pthread_mutex_unlock(&blocks->lock);
}
