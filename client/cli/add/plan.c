#include "client/cli/add/plan.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/formats/foreign.h"
#include "common/error.h"
#include "protocol/sum.h"

/* For all the tables of offsets together. Files that one program wrote share a table. */
#define MAX_TABLE_BYTES (128 * MIB)

bool plan_may_convert(const struct plan *plan, struct dtype dtype)
{
    /* .safetensors has only one complex type. */
    if (dtype.form == DTYPE_BOOL || (dtype.form == DTYPE_COMPLEX && plan->format->named))
        return false;
    return model_may_convert(&plan->policy, dtype.scalar);
}

static bool widens(const struct plan *plan, struct dtype dtype)
{
    gpusum_type wanted = plan->request->out_type;
    return wanted && plan_may_convert(plan, dtype) && sum_can_widen(dtype.scalar, wanted);
}

static struct dtype result_dtype(const struct plan *plan, struct dtype dtype)
{
    return widens(plan, dtype) ? (struct dtype){plan->request->out_type, dtype.form} : dtype;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_layout(const void *left, const void *right, void *plan)
{
    const struct tensor *a = left, *b = right;
    int order =
        compare(dtype_size(result_dtype(plan, b->dtype)), dtype_size(result_dtype(plan, a->dtype)));
    if (!order)
        order = compare(a->dtype.scalar, b->dtype.scalar);
    if (!order)
        order = compare(a->dtype.form, b->dtype.form);
    return order ? order : compare(a->offset, b->offset);
}

static int by_name(const void *left, const void *right)
{
    const struct tensor *a = left, *b = right;
    return a->name && b->name ? strcmp(a->name, b->name) : 0;
}

/* The inputs' format, unless the output's name promises another. */
static gpusum_status choose_format(struct plan *plan, gpusum_error *err)
{
    const struct format *given = plan->operands->input.format;
    const struct format *promised = format_of_name(plan->request->out_path);
    const char *ending = strrchr(plan->request->out_path, '.');
    bool loses_header = given != &format_raw && ending && strcasecmp(ending, ".raw") == 0;
    plan->format = promised ? promised : given;
    if (plan->format->named != given->named || loses_header ||
        foreign_name(plan->request->out_path))
        return FAIL(err, GPUSUM_INVALID, "%.400s: the sum of %s files cannot be a %s file",
                    plan->request->out_path, given->name, ending);
    return GPUSUM_OK;
}

static gpusum_status choose_policy(struct plan *plan, gpusum_error *err)
{
    const struct input *first = &plan->operands->input;
    plan->policy.integers = plan->request->integers;
    if (!first->format->named && plan->policy.integers == MODEL_INTEGERS_KEEP)
        return FAIL(err, GPUSUM_INVALID,
                    "%s: is a %s file, and --integers keep is for .safetensors files", first->label,
                    first->format->name);
    for (size_t i = 0; first->format->named && i < plan->result.count; i++)
        plan->policy.is_model |= model_marked_by(plan->result.tensors[i].dtype.scalar);
    return GPUSUM_OK;
}

static gpusum_status check_out_type(const struct plan *plan, gpusum_error *err)
{
    const struct contents *first = &plan->result;
    if (!plan->request->out_type || first->count == 0)
        return GPUSUM_OK;
    for (size_t i = 0; i < first->count; i++)
        if (widens(plan, first->tensors[i].dtype))
            return GPUSUM_OK;
    const char *label = plan->operands->input.label, *wanted = type_name(plan->request->out_type);
    if (plan->policy.is_model || plan->policy.integers == MODEL_INTEGERS_KEEP)
        return FAIL(err, GPUSUM_INVALID,
                    "%s: --out-dtype %s is not a widening of any tensor's type; in a model it "
                    "applies only to floats",
                    label, wanted);
    return FAIL(err, GPUSUM_INVALID, "%s: --out-dtype %s is not a widening of %s", label, wanted,
                first->count > 1 ? "any tensor's type" : dtype_name(first->tensors->dtype));
}

/* Until lay_out, plan->result is the first file's contents, in the result's order. */
static gpusum_status adopt_first(struct plan *plan, gpusum_error *err)
{
    struct contents *first = &plan->result;
    gpusum_status status = choose_format(plan, err);
    if (!status)
        status = choose_policy(plan, err);
    if (status)
        return status;
    qsort_r(first->tensors, first->count, sizeof *first->tensors, by_layout, plan);
    uint64_t *offsets = plan->operands->offsets = calloc(first->count + 1, sizeof *offsets);
    plan->sources = calloc(first->count + 1, sizeof *plan->sources);
    if (!offsets || !plan->sources)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < first->count; i++) {
        offsets[i] = first->tensors[i].offset;
        plan->sources[i] = first->tensors[i].dtype.scalar;
    }
    return check_out_type(plan, err);
}

static gpusum_status check_alike(const struct tensor *tensor, const struct input *input,
                                 const struct tensor *wanted, const struct input *first,
                                 gpusum_error *err)
{
    if (!dtype_equal(tensor->dtype, wanted->dtype))
        return FAIL(err, GPUSUM_INVALID, "%s: %s has the type %s, but %s in %s", input->label,
                    tensor_phrase(tensor).text, dtype_name(tensor->dtype),
                    dtype_name(wanted->dtype), first->label);
    if (tensor->rank != wanted->rank ||
        memcmp(tensor->shape, wanted->shape, wanted->rank * sizeof *wanted->shape) != 0)
        return FAIL(err, GPUSUM_INVALID, "%s: %s has the shape %s, but %s in %s", input->label,
                    tensor_phrase(tensor).text, shape_phrase(tensor->shape, tensor->rank).text,
                    shape_phrase(wanted->shape, wanted->rank).text, first->label);
    return GPUSUM_OK;
}

static gpusum_status missing(const struct tensor *tensor, const struct input *from,
                             const struct input *holder, gpusum_error *err)
{
    return FAIL(err, GPUSUM_INVALID, "%s: %s is missing, but is in %s", from->label,
                tensor_phrase(tensor).text, holder->label);
}

/* Fills the operand's offsets from its contents, which it spoils. */
static gpusum_status match(const struct plan *plan, struct operand *operand,
                           struct contents *contents, gpusum_error *err)
{
    const uint64_t matched = UINT64_MAX;
    const struct input *input = &operand->input, *first = &plan->operands->input;
    qsort(contents->tensors, contents->count, sizeof *contents->tensors, by_name);
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct tensor *wanted = &plan->result.tensors[i];
        struct tensor *tensor =
            bsearch(wanted, contents->tensors, contents->count, sizeof *wanted, by_name);
        if (!tensor)
            return missing(wanted, input, first, err);
        if (check_alike(tensor, input, wanted, first, err))
            return GPUSUM_INVALID;
        operand->offsets[i] = tensor->offset;
        tensor->offset = matched;
    }
    for (size_t i = 0; i < contents->count; i++)
        if (contents->tensors[i].offset != matched)
            return missing(&contents->tensors[i], first, input, err);
    return GPUSUM_OK;
}

/* `tables` counts the bytes of offsets that operands do not share. */
static gpusum_status adopt_next(struct plan *plan, struct operand *operand,
                                struct contents *contents, size_t *tables, gpusum_error *err)
{
    const struct input *input = &operand->input, *first = &plan->operands->input;
    if (input->format != first->format)
        return FAIL(err, GPUSUM_INVALID, "%s: is a %s file, but %s is a %s file", input->label,
                    input->format->name, first->label, first->format->name);
    size_t bytes = plan->result.count * sizeof *operand->offsets;
    operand->offsets = malloc(bytes + 1);
    if (!operand->offsets ||
        !metadata_merge(&plan->result.metadata, contents->metadata, &plan->dropped))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = match(plan, operand, contents, err);
    if (status)
        return status;
    if (memcmp(operand->offsets, operand[-1].offsets, bytes) == 0) {
        free(operand->offsets);
        operand->offsets = operand[-1].offsets;
    } else if ((*tables += bytes) > MAX_TABLE_BYTES) {
        return FAIL(err, GPUSUM_LIMIT,
                    "%s: the limit is %zu tensors in files that are each in another order",
                    input->label, MAX_TABLE_BYTES / sizeof *operand->offsets);
    }
    return GPUSUM_OK;
}

static gpusum_status open_operands(struct plan *plan, gpusum_error *err)
{
    const struct add_request *request = plan->request;
    gpusum_status status = GPUSUM_OK;
    size_t tables = 0;
    for (unsigned i = 0; i < request->count && !status; i++) {
        struct operand *operand = &plan->operands[plan->count++];
        struct contents other = {0};
        status = input_open(&operand->input, i ? &other : &plan->result, request->paths[i],
                            request->declared, err);
        if (!status)
            status = i ? adopt_next(plan, operand, &other, &tables, err) : adopt_first(plan, err);
        contents_free(&other);
    }
    return status;
}

static void lay_out(struct plan *plan)
{
    for (size_t i = 0; i < plan->result.count; i++) {
        struct tensor *tensor = &plan->result.tensors[i];
        tensor->dtype = result_dtype(plan, tensor->dtype);
        tensor->offset = plan->data_size;
        plan->data_size += tensor_bytes(tensor);
    }
    /* The order of most operands, since the others must be held in memory. */
    unsigned fortran = 0;
    for (unsigned i = 0; i < plan->count; i++)
        fortran += plan->operands[i].input.fortran;
    plan->result.fortran = 2 * fortran > plan->count;
    plan->result.big_endian = false;
}

static gpusum_status choose_rules(struct plan *plan, gpusum_error *err)
{
    plan->states = calloc(plan->result.count + 1, sizeof *plan->states);
    if (!plan->states)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct tensor *tensor = &plan->result.tensors[i];
        plan->states[i].rule =
            model_rule_for(&plan->policy, plan->sources[i], tensor->dtype.form == DTYPE_BOOL);
        plan->states[i].count = tensor_scalars(tensor);
    }
    return GPUSUM_OK;
}

gpusum_status plan_make(struct plan *plan, const struct add_request *request, gpusum_error *err)
{
    *plan = (struct plan){.request = request};
    plan->operands = calloc(request->count, sizeof *plan->operands);
    if (!plan->operands)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = open_operands(plan, err);
    if (status)
        return status;
    lay_out(plan);
    status = format_header(plan->format, &plan->result, &plan->header, &plan->header_size, err);
    malloc_trim(0); /* or the largest header's JSON would stay resident beside the arrays */
    return status ? status : choose_rules(plan, err);
}

void plan_free(struct plan *plan)
{
    for (unsigned i = plan->count; i-- > 0;) {
        struct operand *operand = &plan->operands[i];
        input_close(&operand->input);
        if (i == 0 || operand->offsets != operand[-1].offsets)
            free(operand->offsets);
    }
    free(plan->operands);
    contents_free(&plan->result);
    free(plan->sources);
    free(plan->header);
    free(plan->states);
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

struct place plan_place(const struct plan *plan, uint64_t offset)
{
    const struct tensor *tensor = &plan->result.tensors[plan_tensor_at(plan, offset)];
    uint64_t rest = (offset - tensor->offset) / dtype_size(tensor->dtype);
    uint64_t index[TENSOR_MAX_RANK] = {0}, flat = 0; /* as NumPy's .flat counts, in either order */
    for (unsigned i = 0; i < tensor->rank; i++) {
        unsigned axis = plan->result.fortran ? i : tensor->rank - 1 - i;
        index[axis] = rest % tensor->shape[axis];
        rest /= tensor->shape[axis];
    }
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        flat = flat * tensor->shape[axis] + index[axis];

    struct place place;
    char *at = place.text + sprintf(place.text, "element %" PRIu64, flat);
    if (tensor->rank > 1)
        at += sprintf(at, " (at %s)", shape_phrase(index, tensor->rank).text);
    if (tensor->name)
        sprintf(at, " of %s", tensor_phrase(tensor).text);
    return place;
}
