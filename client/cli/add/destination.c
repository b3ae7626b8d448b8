#include "client/cli/add/destination.h"

#include <stdlib.h>

#include "client/cli/add/side_files.h"
#include "common/error.h"

gpusum_status destination_open(struct destination *destination, const struct plan *plan,
                               gpusum_error *err)
{
    const char *path = plan->request->out_path;
    *destination = (struct destination){.plan = plan};
    destination->outputs = calloc(plan->shard_count, sizeof *destination->outputs);
    if (!destination->outputs)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status =
        plan->makes_folder ? output_folder_open(&destination->folder, path, err) : GPUSUM_OK;
    for (unsigned i = 0; !status && i < plan->shard_count; i++) {
        struct output *output = &destination->outputs[destination->opened++];
        uint64_t size = plan->shards[i].header_size + plan->shards[i].size;
        status = plan->makes_folder
                     ? output_folder_open_file(&destination->folder, output, size, err)
                     : output_open(output, path, size, err);
    }
    return status;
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

static gpusum_status add_index(struct destination *destination, const struct model_folder *template,
                               gpusum_error *err)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    bool printed =
        stream && shard_index_print(&destination->plan->result, template->index.shards, stream);
    gpusum_status status =
        (stream && fclose(stream) != 0) || !printed
            ? FAIL(err, GPUSUM_SYSTEM, "out of memory")
            : output_folder_add_text(&destination->folder, template->entry, text, size, err);
    free(text);
    return status;
}

static gpusum_status commit_folder(struct destination *destination, gpusum_error *err)
{
    const struct plan *plan = destination->plan;
    const struct model_folder *template = &plan->operands->folder;
    struct output_folder *folder = &destination->folder;
    gpusum_type float_type = plan->policy.is_model ? plan->request->out_type : 0;
    gpusum_status status =
        side_files_copy(template, folder, float_type, &destination->left_out, err);
    if (!status && template->has_index)
        status = add_index(destination, template, err);
    for (unsigned i = 0; !status && i < plan->shard_count; i++)
        status = output_folder_add_file(folder, &destination->outputs[i],
                                        model_folder_shard(template, i), err);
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
    for (unsigned i = 0; i < destination->opened; i++)
        output_close(&destination->outputs[i]);
    free(destination->outputs);
    output_folder_close(&destination->folder);
}
