#include "client/lib/job.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "protocol/names.h"

/* Up to this size an operand, copying pairs together costs less than sending each. */
#define MOST_PACKED (64 * KIB)

static gpusum_status read_spec(struct sum_spec *spec, const gpusum_job *request, gpusum_error *err)
{
    if (request->reserved[0] || request->reserved[1])
        return FAIL(err, GPUSUM_INVALID, "the reserved fields are not zero");
    if (request->operands ? request->a || request->b : request->operand_count)
        return FAIL(err, GPUSUM_INVALID, "give either a and b, or operands and operand_count");
    *spec = (struct sum_spec){
        .type = request->type,
        .out_type = request->out_type ? request->out_type : request->type,
        .overflow = request->overflow,
        .operands = request->operands ? MIN(request->operand_count, UINT32_MAX) : 2,
        .mean = request->mean,
        .weights = request->weights,
    };
    if (sum_check(spec, err))
        return GPUSUM_INVALID;
    /* No address space is this large, and below it no size that we compute overflows. */
    if (request->count > ((size_t)1 << 47))
        return FAIL(err, GPUSUM_INVALID, "a count of %zu elements is more than memory holds",
                    request->count);
    return GPUSUM_OK;
}

static gpusum_status take_array(struct job *job, unsigned index, const void *data, const void *out,
                                struct blocks *blocks, gpusum_error *err)
{
    const struct sum_spec *spec = &job->spec;
    bool operand = index < spec->operands;
    size_t size = type_size(operand ? spec->type : spec->out_type);
    if (!data)
        return operand ? FAIL(err, GPUSUM_INVALID, "operand %u is NULL", index)
                       : FAIL(err, GPUSUM_INVALID, "out is NULL");
    if (operand && sum_clobbers(spec, job->count, data, out))
        return FAIL(err, GPUSUM_INVALID, "out partly overlaps operand %u", index);

    struct array *array = &job->arrays[index];
    array->data = (char *)data;
    if (blocks_use(blocks, data, job->count * size, &array->block, err))
        return GPUSUM_INVALID;
    job->framed += block_is_shared(array->block) ? 0 : size;
    return GPUSUM_OK;
}

static struct job *allocate(enum wire_operation operation, const struct sum_spec *spec,
                            size_t count)
{
    size_t arrays = (spec->operands + 1) * sizeof(struct array);
    size_t weights = spec->weights ? spec->operands * sizeof(double) : 0;
    struct job *job = malloc(sizeof *job + arrays + weights);
    if (!job)
        return NULL;
    *job = (struct job){.operation = operation, .spec = *spec, .count = count};
    list_init(&job->link);
    memset(job->arrays, 0, arrays);
    if (weights)
        job->spec.weights = memcpy((char *)job->arrays + arrays, spec->weights, weights);
    return job;
}

gpusum_status job_new(struct job **made, const gpusum_job *request, struct blocks *blocks,
                      gpusum_error *err)
{
    struct sum_spec spec;
    if (read_spec(&spec, request, err))
        return GPUSUM_INVALID;
    struct job *job = allocate(WIRE_SUM, &spec, request->count);
    if (!job)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    job->tag = request->tag;
    job->packable = sum_is_pair(&spec) && job->count * type_size(spec.type) <=
                                              MIN(MOST_PACKED, blocks->settings->chunk_size);

    const void *pair[] = {request->a, request->b};
    const void *const *operands = request->operands ? request->operands : pair;
    for (unsigned i = 0; job->count && i <= spec.operands; i++) {
        const void *data = i < spec.operands ? operands[i] : request->out;
        if (take_array(job, i, data, request->out, blocks, err)) {
            job_free(job);
            return GPUSUM_INVALID;
        }
    }
    *made = job;
    return GPUSUM_OK;
}

gpusum_status job_new_query(struct job **job, enum wire_operation operation, gpusum_error *err)
{
    *job = allocate(operation, &(struct sum_spec){0}, 1);
    return *job ? GPUSUM_OK : FAIL(err, GPUSUM_SYSTEM, "out of memory");
}

bool job_adds_in_shared_place(const struct job *job)
{
    const struct array *out = job_out(job);
    for (unsigned i = 0; i < job->spec.operands; i++)
        if (job->arrays[i].data == out->data)
            return block_is_shared(out->block);
    return false;
}

void job_fail(struct job *job, const gpusum_error *cause)
{
    bool yields = job->status == GPUSUM_RANGE &&
                  (cause->status != GPUSUM_RANGE || cause->element < job->element);
    if (job->status && !yields)
        return;
    job->status = cause->status;
    job->element = cause->element;
    free(job->text);
    job->text = strdup(cause->message);
}

void job_release(struct job *job)
{
    for (unsigned i = 0; i <= job->spec.operands; i++) {
        struct block *block = job->arrays[i].block;
        job->arrays[i].block = NULL;
        if (block)
            block->uses--;
    }
}

gpusum_status job_outcome(const struct job *job, gpusum_error *err)
{
    if (!job->status)
        return error_clear(err);
    error_set(err, job->status, "%s", job->text ? job->text : status_name(job->status));
    err->element = job->element;
    return job->status;
}

void job_free(struct job *job)
{
    job_release(job);
    free(job->text);
    free(job);
}
