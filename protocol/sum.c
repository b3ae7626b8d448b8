#include "protocol/sum.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/error.h"

void sum_set_types(struct sum_spec *spec, const uint8_t *types)
{
    spec->type = types[0];
    spec->types = nullptr;
    for (unsigned i = 1; i < spec->operands; i++) {
        if (types[i] != types[0])
            spec->types = types;
        if (type_size(types[i]) > type_size(spec->type))
            spec->type = types[i];
    }
}

type_set sum_operand_types(const struct sum_spec *spec)
{
    type_set set = type_set_of(spec->type);
    for (unsigned i = 0; spec->types && i < spec->operands; i++)
        set |= type_set_of(spec->types[i]);
    return set;
}

bool sum_can_give(type_set types, gpusum_type out_type)
{
    if (type_kind(out_type) == TYPE_FLOAT || types == type_set_of(out_type))
        return true;
    if (type_set_has_float(types))
        return false;
    for (gpusum_type type = 1; type_valid(type); type++)
        if ((types & type_set_of(type)) && type_holds(out_type, type))
            return true;
    return false;
}

gpusum_status sum_check_operand_count(unsigned operands, gpusum_error *err)
{
    if (operands < 1 || operands > GPUSUM_MAX_OPERANDS)
        return FAIL(err, GPUSUM_INVALID, "a sum takes 1 to %d operands, not %u",
                    GPUSUM_MAX_OPERANDS, operands);
    return GPUSUM_OK;
}

gpusum_status sum_take_types(struct sum_spec *spec, const uint8_t *types, gpusum_error *err)
{
    if (spec->type)
        return FAIL(err, GPUSUM_INVALID, "give either one type, or a type for each operand");
    for (unsigned i = 0; i < spec->operands; i++)
        if (!type_valid(types[i]))
            return FAIL(err, GPUSUM_INVALID, "operand %u has an unknown element type", i);
    sum_set_types(spec, types);
    if (spec->out_type == GPUSUM_SAME_TYPE)
        spec->out_type = type_promote(sum_operand_types(spec));
    return GPUSUM_OK;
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

gpusum_status sum_weights(double *divisor, const double *weights, const uint64_t *repeats,
                          size_t count, gpusum_error *err)
{
    double total = 0;
    long double size = 0;
    uint64_t terms = 0;
    for (size_t i = 0; i < count; i++) {
        for (uint64_t turn = 0; turn < (repeats ? repeats[i] : 1); turn++, terms++) {
            total += weights[i];
            size += (long double)fabs(weights[i]);
        }
    }
    if (!isfinite(total) || sum_of_weights_is_zero(total, size, terms))
        return FAIL(err, GPUSUM_INVALID, "the weights of a mean sum to %s",
                    isfinite(total) ? "zero" : "infinity");
    *divisor = total;
    return GPUSUM_OK;
}

gpusum_status sum_check(const struct sum_spec *spec, gpusum_error *err)
{
    if (!type_valid(spec->type))
        return FAIL(err, GPUSUM_INVALID, "unknown element type %u", spec->type);
    if (!type_valid(spec->out_type))
        return FAIL(err, GPUSUM_INVALID, "unknown result type %u", spec->out_type);
    if (!sum_can_give(sum_operand_types(spec), spec->out_type))
        return FAIL(err, GPUSUM_INVALID,
                    "the result type %s is not a widening of %s, and not a float",
                    type_name(spec->out_type), type_name(type_promote(sum_operand_types(spec))));
    if ((unsigned)spec->overflow > GPUSUM_OVERFLOW_SATURATE)
        return FAIL(err, GPUSUM_INVALID, "unknown overflow mode %u", spec->overflow);
    if (sum_check_operand_count(spec->operands, err))
        return GPUSUM_INVALID;
    for (unsigned i = 0; spec->weights && i < spec->operands; i++)
        if (!isfinite(spec->weights[i]))
            return FAIL(err, GPUSUM_INVALID, "the weight at index %u is not a finite number", i);
    if (spec->mean && spec->weights)
        return sum_weights(&(double){0}, spec->weights, nullptr, spec->operands, err);
    return GPUSUM_OK;
}

size_t sum_operand_bytes(const struct sum_spec *spec)
{
    if (!spec->types)
        return spec->operands * type_size(spec->type);
    size_t bytes = 0;
    for (unsigned i = 0; i < spec->operands; i++)
        bytes += type_size(spec->types[i]);
    return bytes;
}

size_t sum_element_bytes(const struct sum_spec *spec)
{
    return sum_operand_bytes(spec) + type_size(spec->out_type);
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

bool sum_clobbers(const struct sum_spec *spec, unsigned index, size_t count, uint64_t from,
                  uint64_t to)
{
    size_t bytes = count * type_size(sum_type_of(spec, index));
    size_t out_bytes = count * type_size(spec->out_type);
    if (from == to)
        return bytes != out_bytes;
    return from < to ? to - from < bytes : from - to < out_bytes;
}
