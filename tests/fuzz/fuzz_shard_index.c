/* The input is a model's index. One that is accepted names only files in its own folder, accepts
 * shards that hold just what it lists, and reads the same once it is printed from those shards. */
#include <limits.h>
#include <string.h>

#include "client/cli/formats/shard_index.h"
#include "tests/fuzz/fuzz.h"

static bool parse(struct shard_index *index, const char *text, size_t size)
{
    gpusum_error err = {0};
    gpusum_status status = shard_index_parse(index, text, size, &err);
    REQUIRE(status == err.status && (!status || err.message[0]));
    return !status;
}

static void check_names(const struct shard_index *index)
{
    REQUIRE(index->shard_count >= 1 && index->shard_count <= MAX_SHARDS);
    for (unsigned i = 0; i < index->shard_count; i++) {
        const char *name = index->shards[i];
        REQUIRE(*name && strlen(name) <= NAME_MAX && !strchr(name, '/'));
        REQUIRE(strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
        REQUIRE(i == 0 || strcmp(index->shards[i - 1], name) < 0);
    }
}

/* Adds to `model` the tensors that the index puts in `shard`, and gives those. */
static struct contents add_shard(struct contents *model, const struct shard_index *index,
                                 unsigned shard)
{
    const size_t first = model->count;
    const char *name;
    json_t *file;
    json_object_foreach(index->shard_of, name, file)
    {
        if (strcmp(json_string_value(file), index->shards[shard]) == 0)
            model->tensors[model->count++] =
                (struct tensor){strdup(name), {GPUSUM_U8, GPUSUM_REAL}, .shard = shard};
    }
    return (struct contents){model->tensors + first, .count = model->count - first};
}

static void check_printed(const struct shard_index *index, const struct contents *model)
{
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    REQUIRE(stream && shard_index_print(model, index->shards, stream) && fclose(stream) == 0);
    struct shard_index again = {0};
    REQUIRE(parse(&again, text, size) && json_equal(again.shard_of, index->shard_of));
    shard_index_free(&again);
    free(text);
}

/* Checking shards changes an index, so `checked` is a second copy of `index`. */
static void check_shards(const struct shard_index *index, struct shard_index *checked)
{
    const size_t tensors = json_object_size(index->shard_of);
    struct contents model = {.tensors = calloc(tensors, sizeof *model.tensors)};
    REQUIRE(model.tensors);
    for (unsigned i = 0; i < index->shard_count; i++) {
        const struct contents shard = add_shard(&model, index, i);
        /* The shard is needed, and is accepted under its own name only, and only once. */
        REQUIRE(shard_index_finish(checked, nullptr) == GPUSUM_INVALID);
        REQUIRE(i == 0 || shard_index_check_shard(checked, 0, &shard, nullptr) == GPUSUM_INVALID);
        REQUIRE(shard_index_check_shard(checked, i, &shard, nullptr) == GPUSUM_OK);
        REQUIRE(shard_index_check_shard(checked, i, &shard, nullptr) == GPUSUM_INVALID);
    }
    REQUIRE(model.count == tensors && shard_index_finish(checked, nullptr) == GPUSUM_OK);
    check_printed(index, &model);
    contents_free(&model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct shard_index index = {0}, checked = {0};
    if (parse(&index, (const char *)data, size)) {
        check_names(&index);
        REQUIRE(parse(&checked, (const char *)data, size));
        check_shards(&index, &checked);
    }
    shard_index_free(&checked);
    shard_index_free(&index);
    return 0;
}
