#include "client/cli/add/model_folder.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/add/input.h"
#include "client/cli/add/listing.h"
#include "client/cli/add/path.h"
#include "common/error.h"

bool model_folder_named(const char *path)
{
    return shard_index_named(path) || path_is_folder(path);
}

/* The first pattern that matches decides. The usual names come in the order that transformers tries
 * them, and the others cover such models as adapter_model.safetensors. */
static gpusum_status choose_entry(const char **entry, const struct listing *listing,
                                  gpusum_error *err)
{
    static const char *const patterns[] = {"model.safetensors", "model.safetensors.index.json",
                                           "*.safetensors.index.*json", "*.safetensors"};
    *entry = nullptr;
    for (size_t p = 0; !*entry && p < COUNT_OF(patterns); p++) {
        for (int i = 0; i < listing->count; i++) {
            const char *name = listing->entries[i]->d_name;
            if (fnmatch(patterns[p], name, 0) != 0)
                continue;
            if (fnmatch("*-[0-9]*-of-[0-9]*.safetensors", name, 0) == 0)
                return FAIL(err, GPUSUM_INVALID, "holds the shard %.100s, but no index", name);
            if (*entry)
                return FAIL(err, GPUSUM_INVALID,
                            "holds both %.100s and %.100s; name the one that is meant", *entry,
                            name);
            *entry = name;
        }
    }
    return *entry ? GPUSUM_OK
                  : FAIL(err, GPUSUM_INVALID, "is a directory with no .safetensors file in it");
}

static gpusum_status find_entry(struct model_folder *folder, const char *path, gpusum_error *err)
{
    struct listing listing;
    const char *entry;
    gpusum_status status = listing_read(&listing, path, err);
    if (!status && choose_entry(&entry, &listing, err))
        status = input_prefix_error(input_label(path), GPUSUM_INVALID, err);
    if (!status) {
        folder->path = strdup(path);
        folder->entry = strdup(entry);
    }
    listing_free(&listing);
    return status;
}

static gpusum_status read_index(struct model_folder *folder, gpusum_error *err)
{
    char *path = path_join(folder->path, folder->entry), *text;
    if (!path)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    size_t size;
    gpusum_status status = input_read_text(&text, &size, path, err);
    if (!status && (status = shard_index_parse(&folder->index, text, size, err)))
        input_prefix_error(input_label(path), status, err);
    free(text);
    free(path);
    return status;
}

gpusum_status model_folder_open(struct model_folder *folder, const char *path, gpusum_error *err)
{
    if (!path_is_folder(path)) {
        /* The index may be a link, as in the Hugging Face cache. Its shards are beside the link. */
        size_t length = path_folder_length(path);
        folder->path = length ? strndup(path, length) : strdup(".");
        folder->entry = strdup(path + length);
    } else if (find_entry(folder, path, err)) {
        return err->status;
    }
    if (!folder->path || !folder->entry)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    folder->has_index = shard_index_named(folder->entry);
    return folder->has_index ? read_index(folder, err) : GPUSUM_OK;
}

void model_folder_free(struct model_folder *folder)
{
    free(folder->path);
    free(folder->entry);
    shard_index_free(&folder->index);
}
