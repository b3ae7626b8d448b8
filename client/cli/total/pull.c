/* gpu-sum total pull. A snapshot's data is laid out as a file's is, so it is fetched and written a
 * section at a time. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/add/output.h"
#include "client/cli/formats/foreign.h"
#include "client/cli/parallel.h"
#include "client/cli/total/total.h"
#include "common/error.h"

constexpr size_t SECTION = 4 * MIB;

enum {
    THREADS = 8,
    MOST_TRIES = 4, /* if the worker keeps letting go of the snapshot */
};

struct pull {
    gpusum_snapshot *snapshot;
    struct output output;
    size_t header_size;
    char *buffers; /* a section for each thread */
};

static gpusum_status choose_format(const struct format **format, const char *path, bool named,
                                   gpusum_error *err)
{
    if (name_has_ending(path, ".raw"))
        *format = &format_raw;
    else if (!(*format = format_of_name(path)))
        *format = named ? &format_safetensors : &format_npy;
    if ((*format)->named != named || foreign_name(path))
        return FAIL(err, GPUSUM_INVALID, "%.400s: the total has %s, so name the output %s", path,
                    named ? "named tensors" : "one array", named ? ".safetensors" : ".npy or .raw");
    return GPUSUM_OK;
}

static gpusum_status read_contents(struct contents *contents, const gpusum_snapshot *snapshot,
                                   gpusum_error *err)
{
    if (contents_init(contents, snapshot->tensor_count, err))
        return GPUSUM_SYSTEM;
    contents->metadata = json_loads(snapshot->metadata, 0, nullptr);
    for (size_t i = 0; i < contents->count; i++) {
        const gpusum_tensor *from = &snapshot->tensors[i];
        struct tensor *tensor = &contents->tensors[i];
        *tensor = (struct tensor){.dtype = {from->type, from->form}, .offset = from->offset};
        if (from->name && !(tensor->name = strdup(from->name)))
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
        if (from->name && from->form == GPUSUM_COMPLEX && from->type != GPUSUM_F32)
            return FAIL(err, GPUSUM_INVALID,
                        "%s is complex128, which a .safetensors file cannot hold",
                        tensor_phrase(tensor).text);
        if (tensor_set_shape(tensor, from->shape, from->rank, err))
            return err->status;
    }
    return GPUSUM_OK;
}

/* The caller frees `*header`, after a failure too. */
static gpusum_status make_header(struct pull *pull, const char *path, char **header,
                                 gpusum_error *err)
{
    const struct format *format;
    struct contents contents = {0};
    bool failed = choose_format(&format, path, pull->snapshot->tensors->name, err) ||
                  read_contents(&contents, pull->snapshot, err) ||
                  format_header(format, &contents, header, &pull->header_size, err);
    contents_free(&contents);
    return failed ? err->status : GPUSUM_OK;
}

static gpusum_status copy_section(void *context, const struct parallel_step *step,
                                  gpusum_error *err)
{
    struct pull *pull = context;
    uint64_t start = step->number * SECTION;
    size_t bytes = MIN(SECTION, pull->snapshot->size - start);
    char *buffer = pull->buffers + step->thread * SECTION;
    if (gpusum_snapshot_read(pull->snapshot, start, buffer, bytes, err))
        return err->status;
    if (pull->output.kind == OUTPUT_STREAM && !parallel_await_earlier(step))
        return GPUSUM_OK; /* the earlier step has the error */
    return output_write(&pull->output, buffer, pull->header_size + start, bytes, err);
}

static gpusum_status copy_data(struct pull *pull, gpusum_error *err)
{
    size_t sections = howmany(pull->snapshot->size, SECTION);
    const struct parallel_loop loop = {.name = "pulling",
                                       .steps = sections,
                                       .threads = MIN(THREADS, sections),
                                       .progress_bytes = pull->snapshot->size,
                                       .run = copy_section,
                                       .context = pull};
    if (!sections)
        return GPUSUM_OK;
    if (!(pull->buffers = malloc(loop.threads * SECTION)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = parallel_run(&loop, err);
    free(pull->buffers);
    return status;
}

/* The file reaches the disk before it gets its name, since the total may be dropped next. */
static gpusum_status write_file(struct pull *pull, const char *path, gpusum_error *err)
{
    char *header = nullptr;
    gpusum_status status = make_header(pull, path, &header, err);
    if (!status) {
        if (output_open(&pull->output, path, pull->header_size + pull->snapshot->size, err) ||
            output_write(&pull->output, header, 0, pull->header_size, err) ||
            copy_data(pull, err) || output_commit(&pull->output, true, err))
            status = err->status;
        output_close(&pull->output);
    }
    free(header);
    return status;
}

static void print_summary(const gpusum_snapshot *snapshot)
{
    fprintf(stderr, "pulled %" PRIu64 " push%s of weight %.17g", snapshot->pushes,
            snapshot->pushes == 1 ? "" : "es", snapshot->weight);
    for (size_t i = 0; i < snapshot->contributor_count; i++)
        cli_print_tame(stderr, "%s'%s'", i ? ", " : ", from ", snapshot->contributors[i]);
    if (snapshot->contributor_count && snapshot->contributor_count < snapshot->pushes)
        fprintf(stderr, " and %" PRIu64 " with no name",
                snapshot->pushes - snapshot->contributor_count);
    fputc('\n', stderr);
}

gpusum_status total_pull_file(gpusum_total *total, const struct total_options *options,
                              gpusum_error *err)
{
    gpusum_pull how = options->pull;
    how.deferred = true;
    for (int tries = 1;; tries++) {
        struct pull pull = {0};
        if (gpusum_total_pull(total, &how, &pull.snapshot, err))
            return err->status;
        gpusum_status status = write_file(&pull, options->out_path, err);
        if (!status)
            print_summary(pull.snapshot);
        gpusum_snapshot_free(pull.snapshot);
        if (status != GPUSUM_LOST || pull.output.kind == OUTPUT_STREAM || tries == MOST_TRIES)
            return status;
    }
}
