/* Each thread computes a section slab by slab, writes it, and takes the next. So some threads read
 * while others sum or write. Each reuses one buffer, which bounds the memory. */
#include "client/cli/add/shard_sum.h"

#include "client/cli/add/batches.h"
#include "client/cli/add/cutting.h"
#include "client/cli/parallel.h"
#include "common/error.h"
#include "common/pages.h"

constexpr size_t ALL_BUFFERS_BYTES = 160 * MIB;

/* One thread's room for a section, and then for the operands of a slab. */
struct buffer {
    unsigned char *bytes;
    bool is_block;
};

/* Constant while the threads run, but for each one's buffer. */
struct shard_sum {
    const struct backend *backend;
    struct output *output;
    struct cutting cutting;
    size_t buffer_bytes;
    struct buffer *buffers;
    unsigned char *expected; /* room for a section for each thread, or NULL not to verify */
};

/* Each thread allocates its own buffer, so that they do it in parallel. If the worker refuses a
 * block, ordinary memory serves. */
static unsigned char *own_buffer(const struct shard_sum *sum, unsigned thread)
{
    struct buffer *buffer = &sum->buffers[thread];
    if (!buffer->bytes) {
        void *block;
        buffer->is_block = sum->backend->shares_blocks &&
                           !gpusum_alloc(sum->backend->client, sum->buffer_bytes, &block, nullptr);
        buffer->bytes = buffer->is_block ? block : pages_allocate(sum->buffer_bytes);
    }
    return buffer->bytes;
}

static gpusum_status run_section(void *context, const struct parallel_step *step, gpusum_error *err)
{
    const struct shard_sum *sum = context;
    const struct cutting *cutting = &sum->cutting;
    const struct section section = cutting_section(cutting, step->number);
    unsigned char *result = own_buffer(sum, step->thread);
    if (!result)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");

    struct slab slab = {
        .plan = cutting->plan,
        .room = result + cutting->section_bytes,
        .expected = sum->expected ? sum->expected + step->thread * cutting->section_bytes : nullptr,
    };
    for (struct section rest = section; rest.start < rest.end;
         rest.start = slab_offset_of(&slab, slab.count)) {
        cutting_slab(cutting, rest, &slab);
        slab.out = result + (rest.start - section.start);
        gpusum_status status = slab.plan->in_batches ? batches_compute(&slab, sum->backend, err)
                                                     : slab_compute(&slab, sum->backend, err);
        if (status)
            return status;
    }
    if (sum->output->kind == OUTPUT_STREAM && !parallel_await_earlier(step))
        return GPUSUM_OK; /* the earlier step has the error */
    const struct shard *shard = cutting->shard;
    return output_write(sum->output, result, shard->header_size + (section.start - shard->start),
                        section.end - section.start, err);
}

static void free_buffer(const struct shard_sum *sum, const struct buffer *buffer)
{
    if (buffer->is_block)
        gpusum_free(sum->backend->client, buffer->bytes, nullptr);
    else
        free(buffer->bytes);
}

gpusum_status shard_sum_write(const struct plan *plan, const struct shard *shard,
                              const struct backend *backend, struct output *output,
                              gpusum_error *err)
{
    if (shard->size == 0)
        return GPUSUM_OK;
    struct shard_sum sum = {.backend = backend, .output = output};
    const struct cutting *cutting = &sum.cutting;
    cutting_make(&sum.cutting, plan, shard, backend);
    sum.buffer_bytes = cutting->section_bytes + cutting->slab_bytes;
    const struct parallel_loop loop = {
        .name = "adding",
        .steps = cutting->sections,
        .threads =
            MIN(MIN(cutting->threads, cutting->sections), ALL_BUFFERS_BYTES / sum.buffer_bytes),
        .progress_bytes = cutting->input_bytes + shard->size,
        .run = run_section,
        .context = &sum,
    };

    sum.buffers = calloc(loop.threads, sizeof *sum.buffers);
    if (plan->request->verify)
        sum.expected = pages_allocate(loop.threads * cutting->section_bytes);
    gpusum_status status = sum.buffers && (sum.expected || !plan->request->verify)
                               ? parallel_run(&loop, err)
                               : FAIL(err, GPUSUM_SYSTEM, "out of memory");
    free(sum.expected);
    for (unsigned i = 0; sum.buffers && i < loop.threads; i++)
        free_buffer(&sum, &sum.buffers[i]);
    free(sum.buffers);
    return status;
}
