#include "client/cli/add/match.h"

#include "common/error.h"

static void take_source(struct plan *plan, unsigned operand, size_t index,
                        const struct tensor *tensor)
{
    plan->sources[operand][index] = (struct source){tensor->offset, tensor->dtype.scalar};
}

static gpusum_status match_array(struct plan *plan, unsigned operand, const struct tensor *array,
                                 gpusum_error *err)
{
    const struct tensor *wanted = plan->result.tensors;
    if (!tensor_same_shape(array, wanted))
        return FAIL(err, GPUSUM_INVALID, "%s: %s has the shape %s, but %s in %s",
                    plan->operands[operand].label, plan->request->stack ? "a frame" : "the array",
                    shape_phrase(array->shape, array->rank).text,
                    shape_phrase(wanted->shape, wanted->rank).text, plan->operands->label);
    take_source(plan, operand, 0, array);
    return GPUSUM_OK;
}

/* Integers in place of a model's floats are quantised, and mean nothing without their scales. */
static bool is_same_kind(struct dtype a, struct dtype b)
{
    return a.form == b.form &&
           (type_kind(a.scalar) == TYPE_FLOAT) == (type_kind(b.scalar) == TYPE_FLOAT);
}

static gpusum_status take_partners(struct plan *plan, unsigned operand,
                                   const struct pairing *pairing, gpusum_error *err)
{
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct tensor *wanted = &plan->result.tensors[i], *partner = pairing->partners[i];
        if (!partner || !tensor_same_shape(partner, wanted))
            plan->methods[i].first_only = true;
        else if (is_same_kind(partner->dtype, wanted->dtype))
            take_source(plan, operand, i, partner);
        else
            return FAIL(err, GPUSUM_INVALID,
                        "%s: %s has the type %s, but %s in %s; floats mix only with floats, and "
                        "integers with integers",
                        pairing->other.label, tensor_phrase(partner).text,
                        dtype_name(partner->dtype), dtype_name(wanted->dtype),
                        pairing->first.label);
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
