/* Finds the files that hold a model's tensors in its folder, as Hugging Face lays them out. */
#ifndef CLIENT_CLI_ADD_MODEL_FOLDER_H
#define CLIENT_CLI_ADD_MODEL_FOLDER_H

#include "client/cli/formats/shard_index.h"

struct model_folder {
    char *path;
    char *entry; /* the name of its index, or of its only shard */
    bool has_index;
    struct shard_index index;
};

/* Whether `path` is a folder or an index, and so no plain file of arrays. */
bool model_folder_named(const char *path);

/* Takes a zeroed folder, which the caller frees, after a failure too. */
gpusum_status model_folder_open(struct model_folder *folder, const char *path, gpusum_error *err);

void model_folder_free(struct model_folder *folder);

static inline unsigned model_folder_shard_count(const struct model_folder *folder)
{
    return folder->has_index ? folder->index.shard_count : 1;
}

static inline const char *model_folder_shard(const struct model_folder *folder, unsigned number)
{
    return folder->has_index ? folder->index.shards[number] : folder->entry;
}

#endif
