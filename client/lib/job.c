#include "client/lib/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/push.h"
#include "common/error.h"
#include "protocol/names.h"

/* Up to this size an operand, copying pairs together costs less than sending each. */
constexpr size_t MOST_PACKED = 64 * KIB;

/* One allocation holds all the jobs of a call, end to end, and goes with the last of them. */
struct batch {
    atomic_size_t holders;
    alignas(struct job) char jobs[];
};

/* `copy` has room for a type for each operand. */
static gpusum_status read_types(struct sum_spec *spec, const gpusum_type *types, uint8_t *copy,
                                gpusum_error *err)
{
    if (sum_check_operand_count(spec->operands, err))
        return GPUSUM_INVALID;
    for (unsigned i = 0; i < spec->operands; i++)
        copy[i] = type_valid(types[i]) ? types[i] : 0;
    return sum_take_types(spec, copy, err);
}

static gpusum_status read_spec(struct sum_spec *spec, const gpusum_job *request, uint8_t *types,
                               gpusum_error *err)
{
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
    if ((request->types && read_types(spec, request->types, types, err)) || sum_check(spec, err))
        return GPUSUM_INVALID;
    if (request->count > MOST_BYTES)
        return FAIL(err, GPUSUM_INVALID, "a count of %zu elements is more than memory holds",
                    request->count);
    return GPUSUM_OK;
}

gpusum_status job_array_find(struct job_array *array, const void *data, size_t bytes,
                             const gpusum_gpu *caller, struct blocks *blocks, gpusum_error *err)
{
    *array = (struct job_array){.data = (char *)data};
    if (blocks->any && blocks_use(blocks, data, bytes, &array->block, err))
        return GPUSUM_INVALID;
    gpusum_status status = GPUSUM_OK;
    if (array->block)
        array->gpu = array->block->gpu;
    else if (caller)
        status = gpus_locate(&blocks->gpus, data, &array->gpu, err);
    if (array->gpu)
        status = caller ? gpu_await_caller(array->gpu, caller, err)
                        : FAIL(err, GPUSUM_INVALID,
                               "an array is in a GPU block, but `gpu` is NULL; it says which "
                               "stream to wait for");
    if (status)
        job_array_release(array);
    return status;
}

void job_array_release(struct job_array *array)
{
    struct block *block = array->block;
    array->block = nullptr;
    if (block)
        block->uses--;
}

static gpusum_status take_array(struct job *job, unsigned index, const void *data,
                                const gpusum_job *request, struct blocks *blocks, gpusum_error *err)
{
    const struct sum_spec *spec = &job->spec;
    bool operand = index < spec->operands;
    size_t size = type_size(sum_type_of(spec, index));
    if (!data)
        return operand ? FAIL(err, GPUSUM_INVALID, "operand %u is NULL", index)
                       : FAIL(err, GPUSUM_INVALID, "out is NULL");
    if (operand && sum_clobbers(spec, index, job->count, (uintptr_t)data, (uintptr_t)request->out))
        return FAIL(err, GPUSUM_INVALID, "out partly overlaps operand %u", index);
    return job_array_find(&job->arrays[index], data, job->count * size, request->gpu, blocks, err);
}

/* These sizes are enough for any request that turns out to be valid. */

static size_t operands_at_most(const gpusum_job *request)
{
    return request->operands ? MIN(request->operand_count, GPUSUM_MAX_OPERANDS) : 2;
}

static size_t size_before_types(const gpusum_job *request)
{
    size_t operands = operands_at_most(request);
    return sizeof(struct job) + (operands + 1) * sizeof(struct job_array) +
           (request->weights ? operands * sizeof(double) : 0);
}

static size_t job_size(const gpusum_job *request)
{
    return size_before_types(request) +
           (request->types ? roundup(operands_at_most(request), _Alignof(struct job)) : 0);
}

/* Starts with one hold, which is its maker's. */
static struct batch *batch_new(size_t size)
{
    struct batch *batch = malloc(sizeof *batch + size);
    if (batch)
        atomic_init(&batch->holders, 1);
    return batch;
}

static void batch_release(struct batch *batch)
{
    if (--batch->holders == 0)
        free(batch);
}

static const void *array_of(const gpusum_job *request, unsigned index, unsigned operands)
{
    if (index == operands)
        return request->out;
    return request->operands ? request->operands[index] : index ? request->b : request->a;
}

static gpusum_status accept_job(struct job *job, const gpusum_job *request,
                                const struct parts *parts, struct blocks *blocks, gpusum_error *err)
{
    struct sum_spec spec;
    if (read_spec(&spec, request, (uint8_t *)job + size_before_types(request), err))
        return GPUSUM_INVALID;
    if (parts)
        spec.operands = 1;
    size_t bytes = request->count * type_size(spec.type);
    *job = (struct job){
        .operation = parts ? WIRE_PART : WIRE_SUM,
        .spec = spec,
        .parts = parts,
        .count = request->count,
        .tag = request->tag,
        .packable = sum_is_pair(&spec) && bytes <= MIN(MOST_PACKED, blocks->settings->chunk_size),
    };
    unsigned arrays = spec.operands + 1;
    memset(job->arrays, 0, arrays * sizeof *job->arrays);
    if (spec.weights)
        job->spec.weights =
            memcpy(&job->arrays[arrays], spec.weights, spec.operands * sizeof(double));

    for (unsigned i = 0; bytes && i < arrays; i++) {
        if (take_array(job, i, array_of(request, i, spec.operands), request, blocks, err)) {
            job_release(job);
            return err->status;
        }
    }
    job_note_framing(job);
    job->packable &= !request->gpu || !job_is_on_gpu(job);
    return GPUSUM_OK;
}

gpusum_status jobs_new(struct link *jobs, const gpusum_job *requests, size_t count,
                       struct blocks *blocks, gpusum_error *err)
{
    size_t size = 0, made = 0;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch((const char *)&requests[i].operands + JOB_PREFETCH);
        size += job_size(&requests[i]);
    }
    struct batch *batch = batch_new(size);
    if (!batch)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    list_init(jobs);
    for (char *at = batch->jobs; made < count; at += job_size(&requests[made++])) {
        struct job *job = (struct job *)at;
        job_prefetch_later(job);
        __builtin_prefetch((const char *)&requests[made] + JOB_PREFETCH);
        if (accept_job(job, &requests[made], nullptr, blocks, err))
            break;
        job->batch = batch;
        list_append(jobs, &job->link);
    }
    batch->holders += made;
    if (made < count)
        jobs_free(jobs);
    batch_release(batch);
    if (made < count && count > 1)
        error_set(err, err->status, "job %zu: %s", made, err->message);
    return made < count ? err->status : GPUSUM_OK;
}

gpusum_status job_new_share(struct job **made, const gpusum_job *request, const struct parts *parts,
                            struct blocks *blocks, gpusum_error *err)
{
    if (request->b || request->operands || request->weights || request->types)
        return FAIL(
            err, GPUSUM_INVALID,
            "an all-reduce takes this rank's operand as a; b, operands, weights and types must "
            "be NULL");
    if (type_valid(request->type) && type_valid(request->out_type) &&
        type_size(request->out_type) < type_size(request->type))
        return FAIL(err, GPUSUM_INVALID, "an all-reduce cannot narrow %s to %s",
                    type_name(request->type), type_name(request->out_type));
    struct batch *batch = batch_new(job_size(request));
    if (!batch)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    struct job *job = (struct job *)batch->jobs;
    if (accept_job(job, request, parts, blocks, err)) {
        batch_release(batch);
        return err->status;
    }
    job->batch = batch;
    *made = job;
    return GPUSUM_OK;
}

struct job *job_new_blank(size_t extra, void **room)
{
    size_t size = sizeof(struct job) + 2 * sizeof(struct job_array);
    struct batch *batch = batch_new(size + extra);
    if (!batch)
        return nullptr;
    struct job *job = (struct job *)batch->jobs;
    *job = (struct job){.batch = batch};
    job->arrays[0] = job->arrays[1] = (struct job_array){0};
    if (room)
        *room = batch->jobs + size;
    return job;
}

gpusum_status job_new_query(struct job **job, enum wire_operation operation, gpusum_error *err)
{
    if (!(*job = job_new_blank(0, nullptr)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    job_set_step(*job, operation, nullptr, 0, 1);
    return GPUSUM_OK;
}

static void release_arrays(struct job *job)
{
    for (unsigned i = 0; i <= job->spec.operands; i++)
        job_array_release(&job->arrays[i]);
}

void job_set_step(struct job *job, enum wire_operation operation, const struct job_array *array,
                  gpusum_type type, size_t count)
{
    release_arrays(job);
    free(job->text);
    job->text = nullptr;
    job->status = GPUSUM_OK;
    job->issued = 0;
    job->operation = operation;
    job->count = count;
    job->spec = (struct sum_spec){type, type, .operands = wire_has_operands(operation)};
    job->arrays[0] = array ? *array : (struct job_array){0};
    if (job->arrays[0].block)
        job->arrays[0].block->uses++;
    job_note_framing(job);
}

void job_note_framing(struct job *job)
{
    const struct sum_spec *spec = &job->spec;
    job->framing = (struct framing){0};
    for (unsigned i = 0; i < spec->operands + wire_has_result(job->operation); i++) {
        if (!block_is_shared(job->arrays[i].block)) {
            job->framing.operands += i < spec->operands;
            job->framing.result |= i == spec->operands;
            job->framing.bytes += type_size(sum_type_of(spec, i));
        }
    }
}

bool job_is_on_gpu(const struct job *job)
{
    for (unsigned i = 0; i <= job->spec.operands; i++)
        if (job->arrays[i].gpu)
            return true;
    return false;
}

struct framing job_framing(const struct job *job, bool shares_blocks)
{
    if (shares_blocks || !wire_has_arrays(job->operation))
        return job->framing;
    return (struct framing){job->spec.operands, wire_has_result(job->operation),
                            job_element_bytes(job)};
}

size_t job_element_bytes(const struct job *job)
{
    if (!wire_has_arrays(job->operation))
        return 0;
    return job->total ? type_size(job->spec.type) : sum_element_bytes(&job->spec);
}

bool job_adds_in_shared_place(const struct job *job)
{
    const struct job_array *out = job_out(job);
    for (unsigned i = 0; i < job->spec.operands; i++)
        if (job->arrays[i].data == out->data)
            return block_is_shared(out->block);
    return false;
}

void job_fail(struct job *job, const gpusum_error *cause)
{
    bool yields =
        cause->status == job->status ? cause->element < job->element : job->status == GPUSUM_RANGE;
    if (job->status && !yields)
        return;
    job->status = cause->status;
    job->element = cause->element;
    free(job->text);
    job->text = strdup(cause->message);
}

bool job_was_refused_by(const struct job *job, uint64_t worker)
{
    for (unsigned i = 0; i <= job->spec.operands; i++)
        if (job->arrays[i].block && job->arrays[i].block->refused_by == worker)
            return true;
    return false;
}

void job_prefix_message(struct job *job, const char *prefix)
{
    char *text;
    if (job->status && job->text && asprintf(&text, "%s: %s", prefix, job->text) >= 0) {
        free(job->text);
        job->text = text;
    }
}

void job_warn_of_unsafe_output(struct job *job)
{
    const struct block *out = job_out(job)->block;
    if (out && out->unsafe && !out->is_scratch)
        job_prefix_message(
            job, "a worker may still write to the output's block, which may only be freed");
}

void job_release(struct job *job)
{
    release_arrays(job);
    if (job_push(job))
        push_release(job_push(job));
}

gpusum_status job_outcome(const struct job *job, gpusum_error *err)
{
    if (!job->status)
        return error_clear(err);
    error_set(err, job->status, "%s", job->text ? job->text : status_name(job->status));
    err->element = job->status == GPUSUM_RANGE ? job->element : 0;
    return job->status;
}

void job_free(struct job *job)
{
    job_release(job);
    free(job->text);
    batch_release(job->batch);
}

void jobs_free(struct link *jobs)
{
    LIST_EACH (struct job, job, jobs, link)
        job_free(job);
}
