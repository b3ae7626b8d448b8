#include "client/cli/add/result_type.h"

#include "common/error.h"

bool result_type_may_change(const struct plan *plan, struct dtype dtype)
{
    /* .safetensors has only one complex type. */
    if (plan->format->named && dtype.form != GPUSUM_REAL)
        return false;
    return model_may_convert(&plan->policy, dtype.scalar);
}

static bool converts(const struct plan *plan, struct dtype dtype)
{
    gpusum_type wanted = plan->request->out_type;
    return wanted && result_type_may_change(plan, dtype) &&
           sum_can_give(type_set_of(dtype.scalar), wanted);
}

struct dtype result_type_of(const struct plan *plan, struct dtype dtype)
{
    return plan->format->named && converts(plan, dtype)
               ? (struct dtype){plan->request->out_type, dtype.form}
               : dtype;
}

static gpusum_status check_tensors(const struct plan *plan, gpusum_error *err)
{
    const struct contents *first = &plan->result;
    if (!plan->request->out_type || first->count == 0)
        return GPUSUM_OK;
    for (size_t i = 0; i < first->count; i++)
        if (converts(plan, first->tensors[i].dtype))
            return GPUSUM_OK;
    const bool only_floats = !model_may_convert(&plan->policy, GPUSUM_I8);
    return FAIL(err, GPUSUM_INVALID, "%s: --out-dtype %s suits no tensor's type; %s",
                plan->operands->label, type_name(plan->request->out_type),
                only_floats ? "in a model it applies only to floats, which stay floats"
                            : "an integer may widen or become a float");
}

/* What the arrays hold. */
struct survey {
    type_set numbers; /* the scalars of those that are not bools */
    type_set summed;  /* the same, of those that have frames */
    bool has_complex;
};

static struct survey survey_arrays(const struct plan *plan)
{
    struct survey survey = {0};
    for (unsigned i = 0; i < plan->count; i++) {
        const gpusum_form form = plan_array_input(plan, i)->form;
        const type_set type = form == GPUSUM_BOOL ? 0 : type_set_of(plan->sources[i]->type);
        survey.numbers |= type;
        survey.summed |= plan->frames[i] ? type : 0;
        survey.has_complex |= form == GPUSUM_COMPLEX;
    }
    return survey;
}

/* Bools alone give what NumPy's sum and mean do. */
static gpusum_type usual_scalar(const struct add_request *request, const struct survey *survey)
{
    if (survey->numbers)
        return type_promote(survey->numbers);
    return request->weights || request->mean ? GPUSUM_F64 : GPUSUM_I64;
}

static bool may_give(const struct survey *survey, gpusum_type wanted)
{
    if (survey->has_complex)
        return wanted == GPUSUM_F32 || wanted == GPUSUM_F64;
    return sum_can_give(survey->summed ? survey->summed : type_set_of(GPUSUM_U8), wanted);
}

static gpusum_status settle_array(struct plan *plan, gpusum_error *err)
{
    const struct survey survey = survey_arrays(plan);
    const gpusum_type wanted = plan->request->out_type;
    struct dtype *dtype = &plan->result.tensors->dtype;
    *dtype = (struct dtype){usual_scalar(plan->request, &survey),
                            survey.has_complex ? GPUSUM_COMPLEX : GPUSUM_REAL};
    if (wanted && !may_give(&survey, wanted))
        return FAIL(err, GPUSUM_INVALID, "%s: --out-dtype %s does not suit %s; %s",
                    plan->operands->label, type_name(wanted), dtype_name(*dtype),
                    survey.has_complex
                        ? "complex numbers take f32 or f64"
                        : "a float stays a float, and an integer may widen or become one");
    if (wanted)
        dtype->scalar = wanted;
    for (unsigned i = 0; i < plan->count; i++) {
        struct input *input = plan_array_input(plan, i);
        input->reads_as_complex = survey.has_complex && input->form != GPUSUM_COMPLEX;
    }
    plan->has_float_frames = type_set_has_float(survey.summed);
    return GPUSUM_OK;
}

gpusum_status result_type_settle(struct plan *plan, gpusum_error *err)
{
    return plan->format->named ? check_tensors(plan, err) : settle_array(plan, err);
}
