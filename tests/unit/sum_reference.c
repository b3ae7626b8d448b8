#include "tests/unit/sum_reference.h"

#include <math.h>

#include "protocol/names.h"

typedef __int128 integer;

static const integer EXACT = (integer)1 << 53;

struct format {
    int sign, fraction; /* the sign's position, and the bits below the exponent */
    int bias;
};

static struct format format_of(gpusum_type type)
{
    int sign = 8 * (int)type_size(type) - 1;
    int fraction = type == GPUSUM_BF16 ? 7 : type == GPUSUM_F16 ? 10 : type == GPUSUM_F32 ? 23 : 52;
    return (struct format){sign, fraction, (1 << (sign - fraction - 1)) - 1};
}

uint64_t reference_mask(gpusum_type type)
{
    return (uint64_t)(((integer)1 << 8 * type_size(type)) - 1);
}

static double float_value(gpusum_type type, uint64_t bits)
{
    struct format format = format_of(type);
    uint64_t one = UINT64_C(1) << format.fraction, fraction = bits % one;
    int exponent = (int)(bits / one) & (2 * format.bias + 1), scale = format.bias + format.fraction;
    double size = exponent > 2 * format.bias ? (fraction ? NAN : INFINITY)
                  : exponent                 ? ldexp((double)(one + fraction), exponent - scale)
                                             : ldexp((double)fraction, 1 - scale);
    return bits >> format.sign ? -size : size;
}

uint64_t reference_float(gpusum_type type, double value)
{
    struct format format = format_of(type);
    uint64_t infinity = (uint64_t)(2 * format.bias + 1) << format.fraction;
    uint64_t sign = (uint64_t)(signbit(value) != 0) << format.sign;
    if (isnan(value))
        return infinity + 1;
    if (fabs(value) >= ldexp(2, format.bias))
        return sign | infinity;
    int exponent = (int)fmax(logb(value), 1 - format.bias);
    uint64_t steps = (uint64_t)nearbyint(ldexp(fabs(value), format.fraction - exponent));
    /* The leading one adds to the exponent, as does rounding up to the next power of two. */
    return sign | (((uint64_t)(exponent + format.bias - 1) << format.fraction) + steps);
}

bool reference_same(gpusum_type type, uint64_t a, uint64_t b)
{
    return a == b || (type_kind(type) == TYPE_FLOAT && isnan(float_value(type, a)) &&
                      isnan(float_value(type, b)));
}

static integer integer_value(gpusum_type type, uint64_t bits)
{
    integer mask = reference_mask(type);
    return type_kind(type) == TYPE_SIGNED && bits > mask / 2 ? bits - mask - 1 : bits;
}

static bool fit(const struct sum_spec *spec, integer value, uint64_t *result)
{
    integer mask = reference_mask(spec->out_type);
    integer max = type_kind(spec->out_type) == TYPE_SIGNED ? mask / 2 : mask, min = max - mask;
    if (spec->overflow == GPUSUM_OVERFLOW_SATURATE)
        value = value < min ? min : value > max ? max : value;
    *result = (uint64_t)(value & mask);
    return spec->overflow == GPUSUM_OVERFLOW_WRAP || (value >= min && value <= max);
}

/* Also right for a pair of floats: f64 has over twice the precision of the narrower types. */
static double f64_sum(const struct sum_spec *spec, const uint64_t *terms)
{
    double sum = 0, weights = 0;
    for (unsigned k = 0; k < spec->operands; k++) {
        double weight = spec->weights ? spec->weights[k] : 1;
        gpusum_type type = sum_type_of(spec, k);
        volatile double term =
            weight * (type_kind(type) == TYPE_FLOAT ? float_value(type, terms[k])
                                                    : (double)integer_value(type, terms[k]));
        sum = k ? sum + term : term;
        weights += weight;
    }
    return spec->mean ? sum / weights : sum;
}

bool reference_sum(const struct sum_spec *spec, const uint64_t *terms, uint64_t *result)
{
    if (type_kind(spec->out_type) == TYPE_FLOAT) {
        *result = reference_float(spec->out_type, f64_sum(spec, terms));
        return true;
    }
    integer sum = 0;
    bool exact = true;
    for (unsigned k = 0; k < spec->operands; k++) {
        integer term = integer_value(sum_type_of(spec, k), terms[k]);
        exact &= term >= -EXACT && term <= EXACT;
        sum += term;
    }
    if (!spec->weights && !spec->mean)
        return fit(spec, sum, result);
    double rounded = nearbyint(f64_sum(spec, terms));
    return exact && fabs(rounded) <= (double)EXACT && fit(spec, (integer)rounded, result);
}
