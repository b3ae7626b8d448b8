#include "client/cli/add/fault.h"

#include <math.h>

#include "client/cli/add/result_type.h"
#include "common/error.h"

static struct phrase value_phrase(double value)
{
    struct phrase phrase = {"NaN"};
    if (!isnan(value))
        snprintf(phrase.text, sizeof phrase.text, "%g", value);
    return phrase;
}

static bool could_be_wider(const struct plan *plan, const struct sum_spec *spec, uint64_t offset)
{
    const struct tensor *tensor = &plan->result.tensors[plan_tensor_at(plan, offset)];
    return type_size(spec->out_type) < 8 && result_type_may_change(plan, tensor->dtype);
}

gpusum_status fault_out_of_range(const struct plan *plan, const struct sum_spec *spec,
                                 uint64_t offset, gpusum_error *err)
{
    const char *note = sum_range_note(spec);
    if (!*note)
        note = could_be_wider(plan, spec, offset) ? "; see --out-dtype and --overflow"
                                                  : "; see --overflow";
    return FAIL(err, GPUSUM_RANGE, "%s overflows %s%s", plan_element_phrase(plan, offset).text,
                type_name(spec->out_type), note);
}

gpusum_status fault_in_model(const struct plan *plan, const struct sum_spec *spec, uint64_t offset,
                             const struct model_fault *fault, gpusum_error *err)
{
    const char *file = plan->operands[fault->operand].label;
    const char *other = plan->operands[fault->other].label;
    const struct element_phrase element = plan_element_phrase(plan, offset);
    switch (fault->kind) {
    case MODEL_NON_FINITE:
        return FAIL(err, GPUSUM_INVALID, "%s: %s is %s, but %s in %s", file, element.text,
                    value_phrase(fault->value).text, value_phrase(fault->other_value).text, other);
    case MODEL_FLOAT_OVERFLOW:
        return FAIL(err, GPUSUM_RANGE,
                    "%s overflows %s; its largest term is from %s, which has %g%s", element.text,
                    type_name(spec->out_type), file, fault->value,
                    could_be_wider(plan, spec, offset) ? "; see --out-dtype" : "");
    case MODEL_INTEGERS_DIFFER:
        return FAIL(err, GPUSUM_INVALID,
                    "%s: %s differs from that in %s, and its integers may be indices or packed "
                    "weights, which have no sum; if they are counts, give --integers sum",
                    file, tensor_phrase(&plan->result.tensors[plan_tensor_at(plan, offset)]).text,
                    other);
    case MODEL_BOOLS_DIFFER:
        return FAIL(err, GPUSUM_INVALID, "%s: %s differs from %s, and bools cannot be summed", file,
                    element.text, other);
    default:
        return fault_out_of_range(plan, spec, offset, err);
    }
}
