#include "client/cli/formats/shard_index.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/formats/json_text.h"
#include "common/error.h"

#define WEIGHT_MAP "weight_map"

/* What a tensor maps to once a shard has been found to hold it. */
#define FOUND json_true()

bool shard_index_named(const char *name)
{
    return fnmatch("*.safetensors.index.*json", name, 0) == 0;
}

static bool is_file_name(const json_t *value)
{
    const char *name = json_string_value(value);
    size_t length = json_string_length(value);
    return length > 0 && length <= NAME_MAX && strcspn(name, "/") == length &&
           strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

/* Keeps the names in order. */
static gpusum_status add_shard(struct shard_index *index, const char *name, gpusum_error *err)
{
    unsigned at = 0, end = index->shard_count;
    while (at < end) {
        unsigned middle = (at + end) / 2;
        int order = strcmp(name, index->shards[middle]);
        if (order == 0)
            return GPUSUM_OK;
        if (order < 0)
            end = middle;
        else
            at = middle + 1;
    }
    if (index->shard_count == MAX_SHARDS)
        return FAIL(err, GPUSUM_LIMIT, "the index names over %d shards, which is the limit",
                    MAX_SHARDS);
    char *copy = strdup(name);
    if (!copy)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    memmove(&index->shards[at + 1], &index->shards[at], (index->shard_count++ - at) * sizeof copy);
    index->shards[at] = copy;
    return GPUSUM_OK;
}

static gpusum_status list_shards(struct shard_index *index, gpusum_error *err)
{
    if (json_object_size(index->shard_of) == 0)
        return FAIL(err, GPUSUM_INVALID, "the index has no " WEIGHT_MAP " that names a tensor");
    index->shards = calloc(MAX_SHARDS, sizeof *index->shards);
    if (!index->shards)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    const char *tensor;
    json_t *shard;
    json_object_foreach(index->shard_of, tensor, shard)
    {
        if (!is_file_name(shard))
            return FAIL(err, GPUSUM_INVALID,
                        "the index puts tensor '%.100s' in '%.100s', which is not the name of a "
                        "file in its own folder",
                        tensor, json_is_string(shard) ? json_string_value(shard) : "?");
        if (add_shard(index, json_string_value(shard), err))
            return err->status;
    }
    return GPUSUM_OK;
}

gpusum_status shard_index_parse(struct shard_index *index, const char *text, size_t size,
                                gpusum_error *err)
{
    json_t *root;
    gpusum_status status = json_text_parse(&root, text, 0, size, "the index", err);
    index->shard_of = json_incref(json_object_get(root, WEIGHT_MAP));
    json_decref(root);
    return status ? status : list_shards(index, err);
}

gpusum_status shard_index_check_shard(struct shard_index *index, unsigned shard,
                                      const struct contents *contents, gpusum_error *err)
{
    for (size_t i = 0; i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        const json_t *listed = json_object_get(index->shard_of, tensor->name);
        if (listed == FOUND)
            return FAIL(err, GPUSUM_INVALID, "%s is in %.100s and in an earlier shard too",
                        tensor_phrase(tensor).text, index->shards[shard]);
        if (listed && strcmp(json_string_value(listed), index->shards[shard]) != 0)
            return FAIL(err, GPUSUM_INVALID, "%s is in %.100s, but the index puts it in %.100s",
                        tensor_phrase(tensor).text, index->shards[shard],
                        json_string_value(listed));
        if (json_object_set_new(index->shard_of, tensor->name, FOUND))
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    }
    return GPUSUM_OK;
}

gpusum_status shard_index_finish(struct shard_index *index, gpusum_error *err)
{
    const char *tensor;
    json_t *shard;
    json_object_foreach(index->shard_of, tensor, shard)
    {
        if (shard != FOUND)
            return FAIL(err, GPUSUM_INVALID,
                        "the index puts tensor '%.150s' in %.100s, which does not hold it", tensor,
                        json_string_value(shard));
    }
    json_decref(index->shard_of);
    index->shard_of = nullptr;
    return GPUSUM_OK;
}

bool shard_index_print(const struct contents *contents, char *const *names, FILE *stream)
{
    json_t *map = json_object();
    json_int_t bytes = 0;
    bool whole = true;
    for (size_t i = 0; whole && i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        bytes += (json_int_t)tensor_bytes(tensor);
        whole = json_object_set_new(map, tensor->name, json_string(names[tensor->shard])) == 0;
    }
    json_t *root = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", bytes, WEIGHT_MAP, map);
    whole = whole && root && json_dumpf(root, stream, JSON_INDENT(2) | JSON_SORT_KEYS) == 0 &&
            fputc('\n', stream) != EOF;
    json_decref(root);
    return whole;
}

void shard_index_free(struct shard_index *index)
{
    json_decref(index->shard_of);
    for (unsigned i = 0; i < index->shard_count; i++)
        free(index->shards[i]);
    free(index->shards);
}
