/* gpu-sum total push. The library's lanes read the file or the shards straight into what they send,
 * so it takes no memory of its own. */
#include <stdatomic.h>

#include "client/cli/add/operand.h"
#include "client/cli/add/reorder.h"
#include "client/cli/progress.h"
#include "client/cli/total/total.h"
#include "common/error.h"

struct pushed_file {
    struct operand operand;
    struct contents contents;
    struct progress bar;
    _Atomic uint64_t bytes_read;
    _Atomic nanos draw_at;
};

/* The library may read some bytes twice, so the fraction can pass 1. */
static void note_progress(struct pushed_file *source, size_t bytes)
{
    uint64_t done = atomic_fetch_add(&source->bytes_read, bytes) + bytes;
    double fraction = (double)done / (double)source->bar.bytes;
    nanos now = clock_now(), due = source->draw_at;
    if (now >= due &&
        atomic_compare_exchange_strong(&source->draw_at, &due, now + PROGRESS_INTERVAL))
        progress_draw(&source->bar, MIN(fraction, 1));
}

/* The file is checked after every read, since a push cannot be taken back once it has counted. */
static gpusum_status read_tensor(void *context, size_t index, uint64_t offset, void *to,
                                 size_t bytes, gpusum_error *err)
{
    struct pushed_file *source = context;
    const struct tensor *tensor = &source->contents.tensors[index];
    if (operand_read(&source->operand, to, tensor->offset + offset, bytes, tensor->dtype.scalar,
                     err) ||
        input_check_unchanged(&source->operand.files[tensor->shard].input, err))
        return GPUSUM_SYSTEM;
    note_progress(source, bytes);
    return GPUSUM_OK;
}

static gpusum_status push_contents(gpusum_total *total, struct pushed_file *source,
                                   const struct total_options *options, gpusum_error *err)
{
    const struct contents *contents = &source->contents;
    gpusum_tensor *tensors = calloc(contents->count + 1, sizeof *tensors);
    char *metadata = json_dumps(contents->metadata, JSON_COMPACT);
    uint64_t bytes = 0;
    for (size_t i = 0; tensors && i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        tensors[i] = (gpusum_tensor){tensor->name, tensor->dtype.scalar, tensor->dtype.form,
                                     tensor->rank, .shape = tensor->shape};
        bytes += tensor_bytes(tensor);
    }
    const gpusum_push push = {.tensors = tensors,
                              .tensor_count = contents->count,
                              .who = options->who,
                              .weight = &options->weight,
                              .metadata = metadata,
                              .read = read_tensor,
                              .context = source};
    source->bar = progress_begin("pushing", bytes);
    gpusum_status status = tensors && (metadata || !contents->metadata)
                               ? gpusum_total_push(total, &push, err)
                               : FAIL(err, GPUSUM_SYSTEM, "out of memory");
    progress_end(&source->bar);
    free(tensors);
    free(metadata);
    if (status == GPUSUM_INVALID || status == GPUSUM_RANGE || status == GPUSUM_LIMIT)
        return input_prefix_error(source->operand.label, status, err);
    return status;
}

/* A total holds an array in C order. The bools of an array count hits, as in `gpu-sum add`. */
static gpusum_status prepare_array(struct pushed_file *source, gpusum_error *err)
{
    struct input *input = &source->operand.files->input;
    struct tensor *array = source->contents.tensors;
    if (array->dtype.form == GPUSUM_BOOL)
        array->dtype.form = GPUSUM_REAL;
    return input->fortran ? reorder_input(input, array, err) : GPUSUM_OK;
}

gpusum_status total_push_file(gpusum_total *total, const struct total_options *options,
                              gpusum_error *err)
{
    struct pushed_file source = {0};
    gpusum_status status = operand_open(&source.operand, &source.contents, options->path,
                                        options->declared, &(struct dropped_metadata){0}, err);
    if (!status && !source.operand.format->named)
        status = prepare_array(&source, err);
    if (!status)
        status = push_contents(total, &source, options, err);
    operand_close(&source.operand);
    contents_free(&source.contents);
    return status;
}
