#include "client/cli/add/destination.h"

#include <stdlib.h>

#include "client/cli/add/side_files.h"
#include "client/cli/memstream.h"
#include "common/error.h"

/* A shard needs no name while it is open, so not even SIGKILL leaves it behind. Only this many stay
 * open, because descriptors may be scarce. */
enum { MOST_OPEN = 128 };

static struct output *output_of(const struct destination *destination, unsigned shard)
{
    return &destination->outputs[shard % MOST_OPEN];
}

static gpusum_status open_next(struct destination *destination, gpusum_error *err)
{
    const struct plan *plan = destination->plan;
    const struct shard *shard = &plan->shards[destination->opened];
    struct output *output = output_of(destination, destination->opened++);
    const uint64_t size = shard->header_size + shard->size;
    return plan->makes_folder ? output_folder_open_file(&destination->folder, output, size, err)
                              : output_open(output, plan->request->out_path, size, err);
}

static gpusum_status add_next(struct destination *destination, gpusum_error *err)
{
    const char *name = model_folder_shard(&destination->plan->operands->folder, destination->added);
    struct output *output = output_of(destination, destination->added++);
    gpusum_status status = output_folder_add_file(&destination->folder, output, name, err);
    output_close(output);
    return status;
}

/* The output may replace an input that is one file, but never a file of a model's folder. */
static gpusum_status check_replaces_no_shard(const struct plan *plan, const struct output *output,
                                             gpusum_error *err)
{
    for (const struct operand *in = plan->operands; in < plan->operands + plan->count; in++)
        if (in->folder.path && operand_has(in, &output->replaced))
            return FAIL(err, GPUSUM_INVALID, "the output would replace a file of the model %s",
                        in->label);
    return GPUSUM_OK;
}

gpusum_status destination_open(struct destination *destination, const struct plan *plan,
                               gpusum_error *err)
{
    const unsigned count = MIN(plan->shard_count, MOST_OPEN);
    *destination = (struct destination){.plan = plan};
    destination->outputs = calloc(count, sizeof *destination->outputs);
    if (!destination->outputs)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status =
        plan->makes_folder ? output_folder_open(&destination->folder, plan->request->out_path, err)
                           : GPUSUM_OK;
    while (!status && destination->opened < count)
        status = open_next(destination, err);
    return status ? status : check_replaces_no_shard(plan, destination->outputs, err);
}

gpusum_status destination_shard(struct destination *destination, unsigned number,
                                struct output **output, gpusum_error *err)
{
    *output = output_of(destination, number);
    if (number < destination->opened)
        return GPUSUM_OK;
    gpusum_status status = add_next(destination, err);
    return status ? status : open_next(destination, err);
}

/* A result can be computed again, but an input that it replaces cannot: then it must be on the disk
 * before it takes the name. */
static gpusum_status commit_file(const struct plan *plan, struct output *output, gpusum_error *err)
{
    bool replaces_input = false;
    for (unsigned i = 0; i < plan->count; i++)
        replaces_input |= operand_has(&plan->operands[i], &output->replaced);
    return output_commit(output, replaces_input, err);
}

static gpusum_status add_index(struct destination *destination, const struct model_folder *first,
                               gpusum_error *err)
{
    char *text = nullptr;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    bool printed =
        stream && shard_index_print(&destination->plan->result, first->index.shards, stream);
    gpusum_status status = memstream_close(stream, printed, err);
    if (!status)
        status = output_folder_add_text(&destination->folder, first->entry, text, size, err);
    free(text);
    return status;
}

static gpusum_status commit_folder(struct destination *destination, gpusum_error *err)
{
    const struct plan *plan = destination->plan;
    const struct model_folder *first = &plan->operands->folder;
    struct output_folder *folder = &destination->folder;
    gpusum_type float_type = plan->policy.is_model ? plan->request->out_type : 0;
    gpusum_status status = side_files_copy(first, folder, float_type, &destination->left_out, err);
    if (!status && first->has_index)
        status = add_index(destination, first, err);
    while (!status && destination->added < plan->shard_count)
        status = add_next(destination, err);
    return status ? status : output_folder_commit(folder, err);
}

gpusum_status destination_commit(struct destination *destination, gpusum_error *err)
{
    return destination->plan->makes_folder
               ? commit_folder(destination, err)
               : commit_file(destination->plan, destination->outputs, err);
}

void destination_close(struct destination *destination)
{
    for (unsigned i = destination->added; i < destination->opened; i++)
        output_close(output_of(destination, i));
    free(destination->outputs);
    output_folder_close(&destination->folder);
}
