#include "client/cli/add/result_type.h"

#include "common/error.h"

bool result_type_may_change(const struct plan *plan, struct dtype dtype)
{
    /* .safetensors has only one complex type. */
    if (dtype.form == DTYPE_BOOL || (dtype.form == DTYPE_COMPLEX && plan->format->named))
        return false;
    return model_may_convert(&plan->policy, dtype.scalar);
}

static bool widens(const struct plan *plan, struct dtype dtype)
{
    gpusum_type wanted = plan->request->out_type;
    return wanted && result_type_may_change(plan, dtype) && sum_can_widen(dtype.scalar, wanted);
}

struct dtype result_type_of(const struct plan *plan, struct dtype dtype)
{
    return widens(plan, dtype) ? (struct dtype){plan->request->out_type, dtype.form} : dtype;
}

gpusum_status result_type_check(const struct plan *plan, gpusum_error *err)
{
    const struct contents *first = &plan->result;
    if (!plan->request->out_type || first->count == 0)
        return GPUSUM_OK;
    for (size_t i = 0; i < first->count; i++)
        if (widens(plan, first->tensors[i].dtype))
            return GPUSUM_OK;
    const char *label = plan->operands->label, *wanted = type_name(plan->request->out_type);
    if (plan->policy.is_model || plan->policy.integers == MODEL_INTEGERS_KEEP)
        return FAIL(err, GPUSUM_INVALID,
                    "%s: --out-dtype %s is not a widening of any tensor's type; in a model it "
                    "applies only to floats",
                    label, wanted);
    return FAIL(err, GPUSUM_INVALID, "%s: --out-dtype %s is not a widening of %s", label, wanted,
                first->count > 1 ? "any tensor's type" : dtype_name(first->tensors->dtype));
}
