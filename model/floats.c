/* Infinities and NaNs in a model's floats.
 *
 * An infinity or a NaN in any operand makes the sum one too, whatever the weights. So only the sum
 * is scanned, a strip at a time, and the operands are read only where it is not finite. A mask
 * repeats one value, so an element that is kept settles all the equal ones that follow it. */
#include "common/util.h"
#include "kernels/rules.h"
#include "model/rules.h"

enum { STRIP_BYTES = 1024 };

/* Each case has a constant size, so it is one load. */
static uint64_t load(const void *array, size_t index, size_t size)
{
    const unsigned char *from = (const unsigned char *)array + index * size;
    uint64_t bits = 0;
    if (size == 2)
        memcpy(&bits, from, 2);
    else if (size == 4)
        memcpy(&bits, from, 4);
    else
        memcpy(&bits, from, 8);
    return bits;
}

static uint64_t bits_of(gpusum_type type, double value)
{
    bool out_of_range;
    return real_result(type, GPUSUM_OVERFLOW_ERROR, value, &out_of_range);
}

static double operand_value(const struct model_part *part, unsigned operand, size_t index)
{
    gpusum_type type = sum_type_of(part->spec, operand);
    return real_from_element(type, load(part->operands[operand], index, element_size(type)));
}

/* Masks for the floats of one type that lie side by side in 64 bits. */
struct masks {
    uint64_t exponents, exponent_ones, signs;
};

static struct masks masks_of(gpusum_type type)
{
    const uint64_t each = UINT64_MAX / element_mask(type), exponent = bits_of(type, INFINITY);
    return (struct masks){
        .exponents = each * exponent,
        .exponent_ones = each * (exponent & -exponent),
        .signs = each * bits_of(type, -0.0),
    };
}

/* The sign bit of each float that is not finite. Its exponent is all ones, so adding one to that
 * carries into the sign. */
static uint64_t non_finite_signs(const struct masks *masks, uint64_t floats)
{
    return ((floats & masks->exponents) + masks->exponent_ones) & masks->signs;
}

static bool strip_is_finite(const struct masks *masks, const void *strip)
{
    uint64_t found = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < STRIP_BYTES / sizeof found; i++)
        found |= non_finite_signs(masks, load(strip, i, sizeof found));
    return found == 0;
}

/* The first operand that does not hold `value`, or the number of operands. All NaNs are alike. */
static unsigned first_unlike(const struct model_part *part, size_t index, double value)
{
    unsigned i = 0;
    for (; i < part->spec->operands; i++) {
        double other = operand_value(part, i, index);
        if (other != value && !(isnan(other) && isnan(value)))
            break;
    }
    return i;
}

/* If every operand holds the same infinity or NaN, makes that the result. */
static bool keep_if_shared(const struct model_part *part, size_t index)
{
    const struct sum_spec *spec = part->spec;
    double value = operand_value(part, 0, index);
    if (isfinite(value) || first_unlike(part, index, value) < spec->operands)
        return false;
    size_t size = element_size(spec->out_type);
    uint64_t bits = spec->out_type == sum_type_of(spec, 0) ? load(part->operands[0], index, size)
                                                           : bits_of(spec->out_type, value);
    memcpy((unsigned char *)part->out + index * size, &bits, size);
    return true;
}

/* How many of the `most` elements at `from` repeat the first, which counts too. */
static size_t repeats(const unsigned char *from, size_t most, size_t size)
{
    const size_t bytes = (most - 1) * size, word_size = sizeof(uint64_t);
    size_t at = 0;
    while (at + word_size <= bytes && memcmp(from + at, from + at + size, word_size) == 0)
        at += word_size;
    while (at < bytes && load(from + at, 0, size) == load(from + at, 1, size))
        at += size;
    return 1 + at / size;
}

/* Gives the result at `index` to the elements after it, up to `end`, for as long as every operand
 * repeats itself. Returns how many elements then have that result. */
static size_t repeat_result(const struct model_part *part, size_t index, size_t end)
{
    size_t count = end - index;
    for (unsigned i = 0; i < part->spec->operands && count > 1; i++) {
        const size_t size = element_size(sum_type_of(part->spec, i));
        count = repeats((const unsigned char *)part->operands[i] + index * size, count, size);
    }

    const size_t out_size = element_size(part->spec->out_type), bytes = count * out_size;
    unsigned char *out = (unsigned char *)part->out + index * out_size;
    for (size_t filled = out_size; filled < bytes; filled *= 2)
        memcpy(out + filled, out, MIN(filled, bytes - filled));
    return count;
}

/* The operand to name in an error: the first with a NaN, since another's infinity may be a valid
 * mask; or else the first with an infinity; or else the one with the largest term. */
static unsigned operand_at_fault(const struct model_part *part, size_t index)
{
    unsigned worst = 0;
    double largest = -1;
    for (unsigned i = 0; i < part->spec->operands; i++) {
        double value = operand_value(part, i, index);
        if (isnan(value))
            return i;
        double weight = part->spec->weights ? part->spec->weights[i] : 1;
        double term = isinf(value) ? INFINITY : fmin(fabs(weight * value), DBL_MAX);
        if (term > largest) {
            largest = term;
            worst = i;
        }
    }
    return worst;
}

static struct model_fault fault_at(const struct model_part *part, size_t index)
{
    struct model_fault fault = {.kind = MODEL_FLOAT_OVERFLOW, .index = index};
    fault.operand = operand_at_fault(part, index);
    fault.value = operand_value(part, fault.operand, index);
    if (!isfinite(fault.value)) {
        fault.kind = MODEL_NON_FINITE;
        /* MIN, since another process may be writing to operands in shared memory. */
        unsigned unlike = first_unlike(part, index, fault.value);
        fault.other = MIN(unlike, part->spec->operands - 1);
        fault.other_value = operand_value(part, fault.other, index);
    }
    return fault;
}

/* Checks the elements from `at` to `end` one by one, and adds those that it keeps to `*kept`. */
static bool check_elements(const struct model_part *part, const struct masks *masks, size_t at,
                           size_t end, uint64_t *kept, struct model_fault *fault)
{
    const size_t size = element_size(part->spec->out_type);
    while (at < end) {
        if (!non_finite_signs(masks, load(part->out, at, size))) {
            at++;
        } else if (keep_if_shared(part, at)) {
            size_t count = repeat_result(part, at, end);
            *kept += count;
            at += count;
        } else {
            *fault = fault_at(part, at);
            return false;
        }
    }
    return true;
}

bool model_check_floats(struct model_tensor *tensor, const struct model_part *part,
                        struct model_fault *fault)
{
    const struct masks masks = masks_of(part->spec->out_type);
    const size_t size = element_size(part->spec->out_type);
    const size_t strip = STRIP_BYTES / size, end = part->start + part->count;
    uint64_t kept = 0;
    for (size_t at = part->start; at < end; at += strip) {
        if (at + strip <= end && strip_is_finite(&masks, (unsigned char *)part->out + at * size))
            continue;
        if (!check_elements(part, &masks, at, MIN(at + strip, end), &kept, fault))
            return false;
    }
    tensor->non_finite += kept;
    return true;
}
