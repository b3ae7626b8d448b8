/* Tensors that are copied rather than summed: a model's integers, and bools.
 *
 * An operand whose integer tensor is all zeros is left out of the comparison. One part cannot show
 * that, since real indices may hold a long run of zeros too. So each part records which operands
 * held its values and which held zeros in their place, and one that has done both differs. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu.h"
#include "kernels/simd.h"
#include "model/rules.h"

/* An operand's two bits in model_tensor.seen. */
enum { SEEN_VALUES = 1, SEEN_ZEROS = 2, SEEN_BOTH = SEEN_VALUES | SEEN_ZEROS };

/* Adds `bits` to the operand's, and returns all that it now has. */
static unsigned record(struct model_tensor *tensor, unsigned operand, unsigned bits)
{
    unsigned shift = operand % 4 * 2;
    return (atomic_fetch_or(&tensor->seen[operand / 4], bits << shift) >> shift & SEEN_BOTH) | bits;
}

/* In these two, `index` is an operand's, or the number of operands for the result. */

static size_t part_bytes(const struct model_part *part, unsigned index)
{
    return part->count * type_size(sum_type_of(part->spec, index));
}

static unsigned char *part_array(const struct model_part *part, unsigned index)
{
    const void *array = index < part->spec->operands ? part->operands[index] : part->out;
    return (unsigned char *)array + part->start * type_size(sum_type_of(part->spec, index));
}

static void *part_out(const struct model_part *part)
{
    return part_array(part, part->spec->operands);
}

static bool is_zeros(const struct model_part *part, unsigned operand)
{
    const unsigned char *bytes = part_array(part, operand);
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, part_bytes(part, operand) - 1) == 0;
}

/* An integer of any type. */
struct value {
    uint64_t low;
    int64_t high;
};

static struct value value_at(const struct model_part *part, unsigned operand, size_t index)
{
    const gpusum_type type = sum_type_of(part->spec, operand);
    struct value value = {0};
    wide_add(type, &value.low, &value.high, element_load(type, part_array(part, operand), index));
    return value;
}

static bool agree(const struct model_part *part, unsigned a, unsigned b)
{
    if (sum_type_of(part->spec, a) == sum_type_of(part->spec, b))
        return a == b || memcmp(part_array(part, a), part_array(part, b), part_bytes(part, a)) == 0;
    for (size_t i = 0; i < part->count; i++) {
        const struct value x = value_at(part, a, i), y = value_at(part, b, i);
        if (x.low != y.low || x.high != y.high)
            return false;
    }
    return true;
}

static bool overflows(const struct model_part *part, size_t index, struct model_fault *fault)
{
    *fault = (struct model_fault){.kind = MODEL_COUNTER_OVERFLOW, .index = part->start + index};
    return false;
}

static bool copy_from(const struct model_part *part, unsigned source, struct model_fault *fault)
{
    const struct sum_spec *spec = part->spec;
    if (sum_type_of(spec, source) == spec->out_type) {
        memcpy(part_out(part), part_array(part, source), part_bytes(part, source));
        return true;
    }
    for (size_t i = 0; i < part->count; i++) {
        const struct value value = value_at(part, source, i);
        bool bad;
        element_store(spec->out_type, part_out(part), i,
                      wide_result(spec->out_type, spec->overflow, value.low, value.high, &bad));
        if (bad)
            return overflows(part, i, fault);
    }
    return true;
}

/* One element is not worth a worker's time, and every device gives the same bits. */
static bool sum_counter(struct model_tensor *tensor, const struct model_part *part,
                        struct model_fault *fault)
{
    const void *operands[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < part->spec->operands; i++)
        operands[i] = part_array(part, i);
    tensor->is_counter = true;
    return cpu_sum(part->spec, operands, part_out(part), 1, CPU_STORE_CACHED) == SUM_IN_RANGE ||
           overflows(part, 0, fault);
}

static bool integers_differ(const struct model_part *part, unsigned operand, unsigned other,
                            struct model_fault *fault)
{
    *fault = (struct model_fault){
        .kind = MODEL_INTEGERS_DIFFER, .index = part->start, .operand = operand, .other = other};
    return false;
}

/* An operand that has held values, other than `operand`. */
static unsigned other_with_values(struct model_tensor *tensor, unsigned operands, unsigned operand)
{
    unsigned other = 0;
    while (other + 1 < operands && (other == operand || !(record(tensor, other, 0) & SEEN_VALUES)))
        other++;
    return other;
}

/* Checks every operand against `source`, which is not all zeros in this part. The source is
 * recorded first, so that whoever finds zeros recorded also finds who held the values. */
static bool check_against(struct model_tensor *tensor, const struct model_part *part,
                          unsigned source, struct model_fault *fault)
{
    const unsigned operands = part->spec->operands;
    for (unsigned step = 0; step < operands; step++) {
        unsigned i = (source + step) % operands;
        if (agree(part, i, source)) {
            if (record(tensor, i, SEEN_VALUES) == SEEN_BOTH)
                return integers_differ(part, i, other_with_values(tensor, operands, i), fault);
        } else if (!is_zeros(part, i) || record(tensor, i, SEEN_ZEROS) == SEEN_BOTH) {
            return integers_differ(part, i, source, fault);
        }
    }
    return true;
}

bool model_copy_integers(struct model_tensor *tensor, const struct model_part *part,
                         struct model_fault *fault)
{
    for (unsigned source = 0; source < part->spec->operands; source++) {
        if (is_zeros(part, source))
            continue;
        if (!check_against(tensor, part, source, fault))
            return tensor->count == 1 && sum_counter(tensor, part, fault);
        return copy_from(part, source, fault);
    }
    memset(part_out(part), 0, part_bytes(part, part->spec->operands));
    return true;
}

bool model_copy_bools(const struct model_part *part, struct model_fault *fault)
{
    const unsigned char *first = part_array(part, 0);
    for (unsigned i = 1; i < part->spec->operands; i++) {
        if (agree(part, 0, i))
            continue;
        const unsigned char *other = part_array(part, i);
        size_t at = 0;
        while (at + 1 < part->count && first[at] == other[at])
            at++;
        *fault = (struct model_fault){
            .kind = MODEL_BOOLS_DIFFER, .index = part->start + at, .operand = i, .other = 0};
        return false;
    }
    memcpy(part_out(part), first, part_bytes(part, 0));
    return true;
}
