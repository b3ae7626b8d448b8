#include "client/cli/add/layout.h"

#include <stdlib.h>

#include "client/cli/add/result_type.h"
#include "common/error.h"

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_layout(const void *left, const void *right, void *plan)
{
    const struct tensor *a = left, *b = right;
    int order = compare(a->shard, b->shard);
    if (!order)
        order = compare(dtype_size(result_type_of(plan, b->dtype)),
                        dtype_size(result_type_of(plan, a->dtype)));
    if (!order)
        order = compare(a->dtype.scalar, b->dtype.scalar);
    if (!order)
        order = compare(a->dtype.form, b->dtype.form);
    return order ? order : compare(a->offset, b->offset);
}

void layout_sort(struct plan *plan)
{
    struct contents *result = &plan->result;
    for (size_t i = 0; !plan->makes_folder && i < result->count; i++)
        result->tensors[i].shard = 0;
    qsort_r(result->tensors, result->count, sizeof *result->tensors, by_layout, plan);
}

/* The result takes the order of most operands, since the others must be held in memory. */
static bool is_mostly_fortran(const struct plan *plan)
{
    unsigned fortran = 0;
    for (unsigned i = 0; i < plan->count; i++)
        fortran += plan_array_input(plan, i)->fortran;
    return 2 * fortran > plan->count && tensor_order_matters(plan->result.tensors);
}

/* Places a shard's tensors and prints its header. The header's offsets count from the start of the
 * shard's data. Afterwards the tensors' offsets count from the start of the result's. */
static gpusum_status fill_shard(struct plan *plan, unsigned number, gpusum_error *err)
{
    struct shard *shard = &plan->shards[number];
    if (number > 0) {
        shard->first = shard[-1].first + shard[-1].count;
        shard->start = shard[-1].start + shard[-1].size;
    }
    struct tensor *tensors = plan->result.tensors + shard->first;
    while (shard->first + shard->count < plan->result.count &&
           tensors[shard->count].shard == number) {
        struct tensor *tensor = &tensors[shard->count++];
        tensor->dtype = result_type_of(plan, tensor->dtype);
        tensor->offset = shard->size;
        shard->size += tensor_bytes(tensor);
    }
    struct contents contents = plan->result;
    contents.tensors = tensors;
    contents.count = shard->count;
    gpusum_status status =
        format_header(plan->format, &contents, &shard->header, &shard->header_size, err);
    for (size_t i = 0; i < shard->count; i++)
        tensors[i].offset += shard->start;
    return status;
}

static bool is_made_like_next(const struct plan *plan, size_t index)
{
    const struct tensor *tensor = &plan->result.tensors[index];
    if (index + 1 == plan->result.count || !dtype_equal(tensor->dtype, tensor[1].dtype) ||
        plan->methods[index].first_only != plan->methods[index + 1].first_only)
        return false;
    for (unsigned k = 0; k < plan_operands_of(plan, index); k++)
        if (plan->sources[k][index].type != plan->sources[k][index + 1].type)
            return false;
    return true;
}

static void find_runs(struct plan *plan)
{
    for (size_t i = plan->result.count; i-- > 0;) {
        struct method *method = &plan->methods[i];
        if (is_made_like_next(plan, i)) {
            *method = method[1];
            continue;
        }
        method->run_end = plan->result.tensors[i].offset + tensor_bytes(&plan->result.tensors[i]);
        for (unsigned k = 0; k < plan_operands_of(plan, i); k++)
            if (type_size(plan->sources[k][i].type) > type_size(method->widest))
                method->widest = plan->sources[k][i].type;
    }
}

gpusum_status layout_finish(struct plan *plan, gpusum_error *err)
{
    const unsigned shards = plan->makes_folder ? plan->operands->file_count : 1;
    plan->result.fortran = is_mostly_fortran(plan);
    plan->result.big_endian = false;
    plan->shards = calloc(shards, sizeof *plan->shards);
    if (!plan->shards)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    while (plan->shard_count < shards)
        if (fill_shard(plan, plan->shard_count++, err))
            return GPUSUM_SYSTEM;
    find_runs(plan);
    return GPUSUM_OK;
}
