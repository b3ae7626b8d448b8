#include "client/cli/add/match.h"

#include "common/error.h"

static gpusum_status take_source(struct plan *plan, unsigned operand, size_t index,
                                 const struct tensor *tensor, gpusum_error *err)
{
    const struct tensor *wanted = &plan->result.tensors[index];
    if (!dtype_equal(tensor->dtype, wanted->dtype))
        return FAIL(err, GPUSUM_INVALID, "%s: %s has the type %s, but %s in %s",
                    plan->operands[operand].label, tensor_phrase(tensor).text,
                    dtype_name(tensor->dtype), dtype_name(wanted->dtype), plan->operands->label);
    plan->sources[operand][index] = (struct source){tensor->offset, tensor->dtype.scalar};
    return GPUSUM_OK;
}

static gpusum_status match_array(struct plan *plan, unsigned operand, const struct tensor *array,
                                 gpusum_error *err)
{
    const struct tensor *wanted = plan->result.tensors;
    if (!tensor_same_shape(array, wanted))
        return FAIL(err, GPUSUM_INVALID, "%s: the array has the shape %s, but %s in %s",
                    plan->operands[operand].label, shape_phrase(array->shape, array->rank).text,
                    shape_phrase(wanted->shape, wanted->rank).text, plan->operands->label);
    return take_source(plan, operand, 0, array, err);
}

static gpusum_status take_partners(struct plan *plan, unsigned operand,
                                   const struct pairing *pairing, gpusum_error *err)
{
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct tensor *partner = pairing->partners[i];
        if (!partner || !tensor_same_shape(partner, &plan->result.tensors[i]))
            plan->methods[i].first_only = true;
        else if (take_source(plan, operand, i, partner, err))
            return GPUSUM_INVALID;
    }
    if (!pairing_is_whole(pairing) && !differences_add(&plan->differences, pairing))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    return GPUSUM_OK;
}

gpusum_status match_operand(struct plan *plan, unsigned index, const struct contents *contents,
                            gpusum_error *err)
{
    const struct operand *operand = &plan->operands[index], *first = plan->operands;
    if (operand->format != first->format)
        return FAIL(err, GPUSUM_INVALID, "%s: is a %s file, but %s is a %s file", operand->label,
                    operand->format->name, first->label, first->format->name);
    if (!first->format->named)
        return match_array(plan, index, contents->tensors, err);
    struct pairing pairing = {.first = {first->label, &plan->result},
                              .other = {operand->label, contents}};
    gpusum_status status = pairing_make(&pairing, &plan->request->renames, err);
    if (!status)
        status = take_partners(plan, index, &pairing, err);
    pairing_free(&pairing);
    return status;
}
