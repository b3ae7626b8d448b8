#include "client/cli/add/plan.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/add/frames.h"
#include "client/cli/add/layout.h"
#include "client/cli/add/match.h"
#include "client/cli/add/result_type.h"
#include "client/cli/formats/foreign.h"
#include "common/error.h"

/* For all the tables of sources together. Files that one program wrote share a table. */
constexpr size_t MAX_TABLE_BYTES = 128 * MIB;

/* The result has the inputs' format, unless the output's ending stands for another. The sum of
 * folders is a folder, unless the output is stdout or has such an ending. */
static gpusum_status choose_format(struct plan *plan, gpusum_error *err)
{
    const char *path = plan->request->out_path;
    const struct format *given = plan->operands->format, *by_ending = format_of_name(path);
    bool loses_header = given != &format_raw && name_has_ending(path, ".raw");
    plan->format = by_ending ? by_ending : given;
    plan->makes_folder = plan->operands->folder.path && !by_ending && strcmp(path, "-") != 0;
    if (plan->format->named != given->named || loses_header || foreign_name(path))
        return FAIL(err, GPUSUM_INVALID, "%.400s: the sum of %s files cannot be a %s file", path,
                    given->name, strrchr(path, '.'));
    return GPUSUM_OK;
}

/* The first option that the request has and that is only for named tensors, or NULL. */
static const char *option_for_tensors(const struct add_request *request)
{
    if (request->integers == MODEL_INTEGERS_KEEP)
        return "--integers keep";
    return request->copy_missing ? "--missing copy" : request->renames.count ? "--rename" : nullptr;
}

static gpusum_status choose_policy(struct plan *plan, gpusum_error *err)
{
    const struct operand *first = plan->operands;
    const char *option = option_for_tensors(plan->request);
    if (!first->format->named && option)
        return FAIL(err, GPUSUM_INVALID, "%s: is a %s file, and %s is for .safetensors files",
                    first->label, first->format->name, option);
    if (first->format->named && plan->request->count > GPUSUM_MAX_OPERANDS)
        return FAIL(err, GPUSUM_LIMIT, "the limit is %d .safetensors inputs, and there are %u",
                    GPUSUM_MAX_OPERANDS, plan->request->count);
    plan->policy.integers = plan->request->integers;
    for (size_t i = 0; first->format->named && i < plan->result.count; i++)
        plan->policy.is_model |= model_marked_by(plan->result.tensors[i].dtype.scalar);
    return GPUSUM_OK;
}

/* Until layout_finish, plan->result is the first operand's contents, in the result's order. */
static gpusum_status use_first_operand(struct plan *plan, gpusum_error *err)
{
    struct contents *first = &plan->result;
    gpusum_status status = choose_format(plan, err);
    if (!status)
        status = choose_policy(plan, err);
    if (status)
        return status;
    layout_sort(plan);
    struct source *sources = plan->sources[0] = calloc(first->count + 1, sizeof *sources);
    plan->methods = calloc(first->count + 1, sizeof *plan->methods);
    if (!sources || !plan->methods)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < first->count; i++)
        sources[i] = (struct source){first->tensors[i].offset, first->tensors[i].dtype.scalar};
    return GPUSUM_OK;
}

/* `tables` counts the bytes of the tables of sources that operands do not share. */
static gpusum_status use_next_operand(struct plan *plan, unsigned index,
                                      const struct contents *contents, size_t *tables,
                                      gpusum_error *err)
{
    struct source **sources = &plan->sources[index];
    *sources = calloc(plan->result.count + 1, sizeof **sources);
    if (!*sources || !metadata_merge(&plan->result.metadata, contents->metadata, &plan->dropped))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = match_operand(plan, index, contents, err);
    if (status)
        return status;
    size_t bytes = plan->result.count * sizeof **sources;
    if (memcmp(*sources, sources[-1], bytes) == 0) {
        free(*sources);
        *sources = sources[-1];
    } else if ((*tables += bytes) > MAX_TABLE_BYTES) {
        return FAIL(err, GPUSUM_LIMIT,
                    "%s: the limit is %zu tensors in files that are each in another order",
                    plan->operands[index].label, MAX_TABLE_BYTES / sizeof **sources);
    }
    return GPUSUM_OK;
}

static gpusum_status open_operands(struct plan *plan, gpusum_error *err)
{
    const struct add_request *request = plan->request;
    gpusum_status status = GPUSUM_OK;
    size_t tables = 0;
    for (unsigned i = 0; i < request->count && !status; i++) {
        struct contents other = {0}, *contents = i ? &other : &plan->result;
        struct operand *operand = &plan->operands[plan->count++];
        status = operand_open(operand, contents, request->paths[i], request->declared,
                              &plan->dropped, err);
        plan->frames[i] = 1;
        if (!status && request->stack)
            status = frames_split(operand, contents, &plan->frames[i], err);
        if (!status)
            status =
                i ? use_next_operand(plan, i, &other, &tables, err) : use_first_operand(plan, err);
        contents_free(&other);
    }
    return status;
}

static gpusum_status count_frames(struct plan *plan, gpusum_error *err)
{
    const struct add_request *request = plan->request;
    for (unsigned i = 0; i < plan->count; i++)
        plan->frame_count += plan->frames[i];
    if (plan->frame_count == 0)
        return FAIL(err, GPUSUM_INVALID, "%s: its first axis is empty, so there are no frames",
                    plan->operands->label);
    plan->in_batches = request->stack || plan->count > GPUSUM_MAX_OPERANDS;
    plan->divisor = (double)plan->frame_count;
    return request->mean && request->weights
               ? sum_weights(&plan->divisor, request->weights, plan->frames, plan->count, err)
               : GPUSUM_OK;
}

static gpusum_status choose_rules(struct plan *plan, gpusum_error *err)
{
    plan->states = calloc(plan->result.count + 1, sizeof *plan->states);
    if (!plan->states)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct tensor *tensor = &plan->result.tensors[i];
        plan->states[i].rule = model_rule_for(&plan->policy, plan->sources[0][i].type,
                                              tensor->dtype.form == GPUSUM_BOOL);
        plan->states[i].count = tensor_scalars(tensor);
    }
    return GPUSUM_OK;
}

static bool sums_something(const struct plan *plan)
{
    for (size_t i = 0; i < plan->result.count; i++)
        if (!plan->methods[i].first_only && model_rule_needs_sum(plan->states[i].rule) &&
            plan->states[i].count > 0)
            return true;
    return false;
}

static gpusum_status check_differences(struct plan *plan, gpusum_error *err)
{
    if (plan->differences.inputs == 0)
        return GPUSUM_OK;
    plan->refused_differences = !plan->request->copy_missing || !sums_something(plan);
    if (!plan->refused_differences)
        return GPUSUM_OK;
    if (plan->request->copy_missing)
        return FAIL(err, GPUSUM_INVALID,
                    "nothing is left to sum: no weights of %s are in every input with the same "
                    "name and shape",
                    plan->operands->label);
    return differences_refuse(&plan->differences, plan->operands->label, err);
}

gpusum_status plan_make(struct plan *plan, const struct add_request *request, gpusum_error *err)
{
    *plan = (struct plan){.request = request, .differences.request = request};
    plan->operands = calloc(request->count, sizeof *plan->operands);
    plan->sources = calloc(request->count, sizeof(struct source *));
    plan->frames = calloc(request->count, sizeof *plan->frames);
    if (!plan->operands || !plan->sources || !plan->frames)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = open_operands(plan, err);
    if (!status)
        status = count_frames(plan, err);
    if (!status)
        status = result_type_settle(plan, err);
    if (!status)
        status = layout_finish(plan, err);
    malloc_trim(0); /* or the largest header's JSON would stay resident beside the arrays */
    if (!status)
        status = choose_rules(plan, err);
    return status ? status : check_differences(plan, err);
}

void plan_free(struct plan *plan)
{
    for (unsigned i = plan->count; i-- > 0;) {
        operand_close(&plan->operands[i]);
        if (i == 0 || plan->sources[i] != plan->sources[i - 1])
            free(plan->sources[i]);
    }
    for (unsigned i = 0; i < plan->shard_count; i++)
        free(plan->shards[i].header);
    free(plan->operands);
    free(plan->sources);
    free(plan->frames);
    contents_free(&plan->result);
    free(plan->methods);
    free(plan->shards);
    free(plan->states);
    differences_free(&plan->differences);
}

size_t plan_tensor_at(const struct plan *plan, uint64_t offset)
{
    /* The last tensor that starts at or before `offset`, which skips empty ones. */
    size_t low = 0, high = plan->result.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(plan->result.tensors[middle].offset <= offset ? &low : &high) = middle;
    }
    return low;
}

struct element_phrase plan_element_phrase(const struct plan *plan, uint64_t offset)
{
    const struct tensor *tensor = &plan->result.tensors[plan_tensor_at(plan, offset)];
    uint64_t rest = (offset - tensor->offset) / dtype_size(tensor->dtype);
    uint64_t index[GPUSUM_MAX_RANK] = {0}, flat = 0; /* as NumPy's .flat counts, in either order */
    for (unsigned i = 0; i < tensor->rank; i++) {
        unsigned axis = plan->result.fortran ? i : tensor->rank - 1 - i;
        index[axis] = rest % tensor->shape[axis];
        rest /= tensor->shape[axis];
    }
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        flat = flat * tensor->shape[axis] + index[axis];
    return element_phrase(tensor->name, tensor->shape, tensor->rank, flat);
}
