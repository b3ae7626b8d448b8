#include "protocol/sum.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/error.h"
#include "protocol/names.h"

bool sum_can_widen(gpusum_type type, gpusum_type out_type)
{
    if (out_type == type)
        return true;
    bool wider = type_size(out_type) > type_size(type);
    switch (type_kind(out_type)) {
    case TYPE_FLOAT:
        return wider || (type_kind(type) != TYPE_FLOAT && type_size(type) <= 2);
    case TYPE_SIGNED:
        return wider && type_kind(type) != TYPE_FLOAT;
    default:
        return wider && type_kind(type) == TYPE_UNSIGNED;
    }
}

double sum_divisor(const struct sum_spec *spec)
{
    if (!spec->weights)
        return spec->operands;
    double total = 0;
    for (unsigned i = 0; i < spec->operands; i++)
        total += spec->weights[i];
    return total;
}

bool sum_of_weights_is_zero(double sum, long double size, uint64_t count)
{
    return fabs(sum) <= (double)(size * count * (long double)DBL_EPSILON / 2);
}

static gpusum_status check_divisor(const struct sum_spec *spec, gpusum_error *err)
{
    double divisor = sum_divisor(spec);
    long double size = 0;
    for (unsigned i = 0; i < spec->operands; i++)
        size += (long double)fabs(spec->weights[i]);
    if (!isfinite(divisor) || sum_of_weights_is_zero(divisor, size, spec->operands))
        return FAIL(err, GPUSUM_INVALID, "the weights of a mean sum to %s",
                    isfinite(divisor) ? "zero" : "infinity");
    return GPUSUM_OK;
}

gpusum_status sum_check(const struct sum_spec *spec, gpusum_error *err)
{
    if (!type_valid(spec->type))
        return FAIL(err, GPUSUM_INVALID, "unknown element type %u", spec->type);
    if (!type_valid(spec->out_type))
        return FAIL(err, GPUSUM_INVALID, "unknown result type %u", spec->out_type);
    if (!sum_can_widen(spec->type, spec->out_type))
        return FAIL(err, GPUSUM_INVALID, "the result type %s is not a widening of %s",
                    type_name(spec->out_type), type_name(spec->type));
    if ((unsigned)spec->overflow > GPUSUM_OVERFLOW_SATURATE)
        return FAIL(err, GPUSUM_INVALID, "unknown overflow mode %u", spec->overflow);
    if (spec->operands < 2 || spec->operands > GPUSUM_MAX_OPERANDS)
        return FAIL(err, GPUSUM_INVALID, "a sum takes 2 to %d operands, not %u",
                    GPUSUM_MAX_OPERANDS, spec->operands);
    for (unsigned i = 0; spec->weights && i < spec->operands; i++)
        if (!isfinite(spec->weights[i]))
            return FAIL(err, GPUSUM_INVALID, "the weight at index %u is not a finite number", i);
    if (spec->mean && spec->weights)
        return check_divisor(spec, err);
    return GPUSUM_OK;
}

size_t sum_element_bytes(const struct sum_spec *spec)
{
    return spec->operands * type_size(spec->type) + type_size(spec->out_type);
}

const char *sum_range_note(const struct sum_spec *spec)
{
    bool scaled = spec->weights || spec->mean;
    bool may_be_inexact = type_size(spec->out_type) == 8 || spec->overflow != GPUSUM_OVERFLOW_ERROR;
    return scaled && may_be_inexact ? ", or is beyond the 2^53 that weights and means keep exact"
                                    : "";
}

gpusum_status sum_range_error(const struct sum_spec *spec, uint64_t element, gpusum_error *err)
{
    error_set(err, GPUSUM_RANGE, "element %" PRIu64 " overflows %s%s", element,
              type_name(spec->out_type), sum_range_note(spec));
    if (err)
        err->element = element;
    return GPUSUM_RANGE;
}

bool sum_clobbers(const struct sum_spec *spec, size_t count, uint64_t from, uint64_t to)
{
    size_t bytes = count * type_size(spec->type), out_bytes = count * type_size(spec->out_type);
    if (from == to)
        return bytes != out_bytes;
    return from < to ? to - from < bytes : from - to < out_bytes;
}
