/* model.safetensors.index.json, which says what file holds each tensor of a model in shards:
 *
 *     {"metadata": {"total_size": 12},
 *      "weight_map": {"bias": "model-00001-of-00002.safetensors"}}
 *
 * Nothing here touches a file, and everything accepts any bytes. */
#ifndef CLIENT_CLI_FORMATS_SHARD_INDEX_H
#define CLIENT_CLI_FORMATS_SHARD_INDEX_H

#include <stdio.h>

#include "client/cli/formats/tensor.h"

enum { MAX_SHARDS = 1024 };

struct shard_index {
    json_t *shard_of; /* maps each tensor's name to its shard's */
    char **shards;    /* their names, in order; none has a slash */
    unsigned shard_count;
};

/* Whether `name` is like that of an index. */
bool shard_index_named(const char *name);

/* Takes a zeroed index, which the caller frees, after a failure too. */
gpusum_status shard_index_parse(struct shard_index *index, const char *text, size_t size,
                                gpusum_error *err);

/* Checks that a shard holds no tensor of another, and marks its tensors as found. One that the
 * index leaves out is accepted, since loaders take it too. */
gpusum_status shard_index_check_shard(struct shard_index *index, unsigned shard,
                                      const struct contents *contents, gpusum_error *err);

/* Fails if a tensor has not been found. Afterwards only the shards' names are kept. */
gpusum_status shard_index_finish(struct shard_index *index, gpusum_error *err);

/* Prints the index of tensors that lie in the shards of `names`. False when out of memory. */
bool shard_index_print(const struct contents *contents, char *const *names, FILE *stream);

void shard_index_free(struct shard_index *index);

#endif
