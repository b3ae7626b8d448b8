#include "client/cli/add/operand.h"

#include <stdlib.h>

#include "client/cli/add/path.h"
#include "common/error.h"

/* With the limit on the bytes of its headers, this bounds the memory that a model takes. */
enum { MAX_TENSORS_IN_SHARDS = 200000 };

/* Where the data of a next file would start. It leaves a gap, so that no read spans two files. */
static uint64_t start_after(const struct operand_file *file)
{
    return file->start + (uint64_t)file->input.seen.st_size + 1;
}

static gpusum_status open_next(struct operand *operand, struct contents *contents, const char *path,
                               struct declaration declared, gpusum_error *err)
{
    struct operand_file *file = &operand->files[operand->file_count];
    file->start = operand->file_count++ ? start_after(file - 1) : 0;
    gpusum_status status = input_open(&file->input, contents, path, declared, err);
    operand->format = file->input.format;
    if (!status && start_after(file) >> OPERAND_OFFSET_BITS)
        return FAIL(err, GPUSUM_LIMIT, "%s: has over 64 PiB, which is the limit", operand->label);
    return status;
}

/* Moves the tensors of the shard that was opened last to `all`. */
static gpusum_status move_tensors(const struct operand *operand, struct contents *all,
                                  struct contents *shard, struct dropped_metadata *dropped,
                                  gpusum_error *err)
{
    const unsigned number = operand->file_count - 1;
    struct tensor *tensors =
        reallocarray(all->tensors, all->count + shard->count + 1, sizeof *tensors);
    if (!tensors)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    all->tensors = tensors;
    for (size_t i = 0; i < shard->count; i++) {
        shard->tensors[i].shard = number;
        shard->tensors[i].offset += operand->files[number].start;
        tensors[all->count++] = shard->tensors[i];
    }
    shard->count = 0;
    if (number == 0)
        all->metadata = json_incref(shard->metadata);
    else if (!metadata_merge(&all->metadata, shard->metadata, dropped))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    return GPUSUM_OK;
}

/* `tensors` is how many the earlier shards have. */
static gpusum_status check_shard(struct operand *operand, const struct contents *shard,
                                 size_t tensors, gpusum_error *err)
{
    const unsigned number = operand->file_count - 1;
    if (operand->format != &format_safetensors)
        return FAIL(err, GPUSUM_INVALID, "%s is a %s file, not a .safetensors file",
                    model_folder_shard(&operand->folder, number), operand->format->name);
    size_t header_bytes = 0;
    for (unsigned i = 0; i <= number; i++)
        header_bytes += operand->files[i].input.header_size;
    if (header_bytes > FORMAT_MAX_HEADER || tensors + shard->count > MAX_TENSORS_IN_SHARDS)
        return FAIL(err, GPUSUM_LIMIT,
                    "a model's shards may have %d tensors and %zu MiB of headers",
                    MAX_TENSORS_IN_SHARDS, FORMAT_MAX_HEADER / MIB);
    return operand->folder.has_index
               ? shard_index_check_shard(&operand->folder.index, number, shard, err)
               : GPUSUM_OK;
}

static gpusum_status open_shards(struct operand *operand, struct contents *contents,
                                 struct declaration declared, struct dropped_metadata *dropped,
                                 gpusum_error *err)
{
    struct model_folder *folder = &operand->folder;
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i < model_folder_shard_count(folder); i++) {
        char *path = path_join(folder->path, model_folder_shard(folder, i));
        if (!path)
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
        operand->files[i].path = path;
        struct contents shard = {0};
        status = open_next(operand, &shard, path, declared, err);
        if (!status)
            status = input_prefix_error(operand->label,
                                        check_shard(operand, &shard, contents->count, err), err);
        if (!status)
            status = move_tensors(operand, contents, &shard, dropped, err);
        contents_free(&shard);
    }
    if (!status && folder->has_index)
        status = input_prefix_error(operand->label, shard_index_finish(&folder->index, err), err);
    return status;
}

gpusum_status operand_open(struct operand *operand, struct contents *contents, const char *path,
                           struct declaration declared, struct dropped_metadata *dropped,
                           gpusum_error *err)
{
    *operand = (struct operand){.label = input_label(path)};
    const bool is_folder = model_folder_named(path);
    if (is_folder && model_folder_open(&operand->folder, path, err))
        return err->status;
    operand->files = calloc(model_folder_shard_count(&operand->folder), sizeof *operand->files);
    if (!operand->files)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    return is_folder ? open_shards(operand, contents, declared, dropped, err)
                     : open_next(operand, contents, path, declared, err);
}

void operand_close(struct operand *operand)
{
    for (unsigned i = 0; i < operand->file_count; i++) {
        input_close(&operand->files[i].input);
        free(operand->files[i].path);
    }
    free(operand->files);
    model_folder_free(&operand->folder);
}

gpusum_status operand_read(const struct operand *operand, void *to, uint64_t offset, size_t bytes,
                           gpusum_type scalar, gpusum_error *err)
{
    const struct operand_file *file = &operand->files[operand->file_count - 1];
    while (file->start > offset)
        file--;
    return input_read(&file->input, to, offset - file->start, bytes, scalar, err);
}

bool operand_has(const struct operand *operand, const struct stat *file)
{
    for (unsigned i = 0; i < operand->file_count; i++)
        if (same_file(&operand->files[i].input.seen, file))
            return true;
    return false;
}

gpusum_status operand_check_unchanged(const struct operand *operand, gpusum_error *err)
{
    for (unsigned i = 0; i < operand->file_count; i++)
        if (input_check_unchanged(&operand->files[i].input, err))
            return GPUSUM_SYSTEM;
    return GPUSUM_OK;
}
