#include "client/lib/scratch.h"

#include <stdlib.h>

#include "client/lib/push.h"
#include "common/error.h"
#include "protocol/names.h"

/* The smallest array that moves. A GPU takes about 150 us to turn from one process to another, so a
 * smaller one is quicker through the host. */
constexpr size_t MOVE_FROM = 4 * MIB;

/* Kernels are quickest on arrays that start at a multiple of this. */
enum { ALIGNMENT = 256 };

struct scratch {
    struct blocks *blocks;
    struct block *block;    /* NULL if the job stays where it is */
    struct job_array out;   /* the caller's, if the result has moved */
    struct gpu_copy result; /* back to there */
};

static size_t bytes_of(const struct job *job, unsigned index)
{
    return job->count * type_size(sum_type_of(&job->spec, index));
}

static bool needs_moving(const struct scratch *scratch, const struct job_array *array)
{
    return array->gpu && !blocks_is_on_loan(scratch->blocks, array->block);
}

static struct job_array array_at(const struct scratch *scratch, size_t offset)
{
    struct block *block = scratch->block;
    block->uses++;
    return (struct job_array){block->data + offset, block, block->gpu};
}

/* Takes a block for the large arrays on one GPU, which is that of the first of them. Each gets its
 * offset in the block, and any other array gets -1. An all-reduce in place stays in place, which
 * halves the block. */
static void plan(struct scratch *scratch, const struct job *job, unsigned arrays, ssize_t *offsets)
{
    struct gpu *gpu = nullptr;
    size_t size = 0;
    for (unsigned i = 0; i < arrays; i++) {
        const struct job_array *array = &job->arrays[i];
        if (bytes_of(job, i) < MOVE_FROM || !needs_moving(scratch, array) ||
            (gpu && array->gpu != gpu)) {
            offsets[i] = -1;
        } else if (job->parts && i && array->data == job->arrays[0].data) {
            offsets[i] = offsets[0];
        } else {
            gpu = array->gpu;
            offsets[i] = (ssize_t)size;
            size += roundup(bytes_of(job, i), ALIGNMENT);
        }
    }
    if (gpu)
        scratch->block = blocks_take_scratch(scratch->blocks, gpu, size);
}

static gpusum_status move_arrays(struct scratch *scratch, struct job *job, gpusum_error *err)
{
    unsigned operands = job->spec.operands;
    ssize_t offsets[GPUSUM_MAX_OPERANDS + 1] = {0};
    plan(scratch, job, operands + 1, offsets);
    for (unsigned i = 0; scratch->block && i <= operands; i++) {
        if (offsets[i] < 0)
            continue;
        struct job_array old = job->arrays[i];
        char *moved = scratch->block->data + offsets[i];
        if (i < operands && gpu_copy(old.gpu, moved, old.data, bytes_of(job, i), err))
            return GPUSUM_SYSTEM;
        job->arrays[i] = array_at(scratch, (size_t)offsets[i]);
        if (i < operands) {
            job_array_release(&old);
        } else {
            scratch->out = old;
            scratch->result = (struct gpu_copy){old.data, moved, bytes_of(job, i)};
        }
    }
    job_note_framing(job);
    return GPUSUM_OK;
}

/* If a push is mostly on a GPU, all its tensors move, and then lie end to end. */
static gpusum_status move_push(struct scratch *scratch, struct job *job, gpusum_error *err)
{
    const struct push *push = job_push(job);
    const struct layout *layout = &push->layout;
    struct gpu *gpu = push_main_gpu(push);
    if (!gpu || layout->bytes < MOVE_FROM || blocks_is_on_loan(scratch->blocks, push->data.block) ||
        !(scratch->block = blocks_take_scratch(scratch->blocks, gpu, layout->bytes)))
        return GPUSUM_OK;
    struct gpu_copy *copies = malloc(layout->count * sizeof *copies);
    if (!copies)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < layout->count; i++) {
        const gpusum_tensor *tensor = &layout->tensors[i];
        copies[i] =
            (struct gpu_copy){scratch->block->data + tensor->offset, tensor->data, tensor->bytes};
    }
    gpusum_status status = gpu_copy_many(gpu, copies, layout->count, err);
    free(copies);
    if (!status)
        push_move(job, array_at(scratch, 0));
    return status;
}

static gpusum_status move_job(struct scratch *scratch, struct job *job, gpusum_error *err)
{
    if (job_push(job))
        return move_push(scratch, job, err);
    return job_is_on_gpu(job) ? move_arrays(scratch, job, err) : GPUSUM_OK;
}

static gpusum_status finish(struct scratch *scratch, gpusum_status outcome, gpusum_error *err)
{
    if (!outcome && scratch->out.gpu)
        outcome = gpu_copy_many(scratch->out.gpu, &scratch->result, 1, err);
    job_array_release(&scratch->out);
    if (scratch->block)
        blocks_give_back_scratch(scratch->blocks, scratch->block);
    return outcome;
}

gpusum_status scratch_run(struct blocks *blocks, struct job *job, job_runner *run, void *context,
                          gpusum_error *err)
{
    struct scratch scratch = {.blocks = blocks};
    gpusum_status status = move_job(&scratch, job, err);
    if (!status)
        status = run(context, job, err);
    job_free(job);
    return finish(&scratch, status, err);
}
