/* What to compute, apart from where the arrays are. docs/sums.md has the rules. */
#ifndef PROTOCOL_SUM_H
#define PROTOCOL_SUM_H

#include <stddef.h>

#include "protocol/names.h"

struct sum_spec {
    gpusum_type type;     /* of every operand; or with `types`, the largest of them */
    gpusum_type out_type; /* never GPUSUM_SAME_TYPE */
    gpusum_overflow overflow;
    unsigned operands;
    bool mean;
    const double *weights; /* one for each operand, or NULL */
    const uint8_t *types;  /* one for each operand if they differ, and else NULL */
};

/* In place of the index of the first element out of range: there is none. */
#define SUM_IN_RANGE UINT64_MAX

/* Two operands of one type and nothing else asked: the fast special case. */
static inline bool sum_is_pair(const struct sum_spec *spec)
{
    return spec->operands == 2 && spec->out_type == spec->type && !spec->weights && !spec->mean &&
           !spec->types;
}

/* The type of operand `index`; or if that is the number of operands, of the result. */
static inline gpusum_type sum_type_of(const struct sum_spec *spec, unsigned index)
{
    if (index == spec->operands)
        return spec->out_type;
    return spec->types ? (gpusum_type)spec->types[index] : spec->type;
}

/* Sets `type` and `types` from a valid type for each operand, which must outlast the spec. */
void sum_set_types(struct sum_spec *spec, const uint8_t *types);

type_set sum_operand_types(const struct sum_spec *spec);

/* Whether operands of these types may give a result of `out_type`: any float, or from integers
 * alone an integer that holds one of their types. */
bool sum_can_give(type_set types, gpusum_type out_type);

gpusum_status sum_check_operand_count(unsigned operands, gpusum_error *err);

/* sum_set_types for outside input, once the number of operands is checked. The spec's `type` must
 * be 0, and a result type of 0 becomes the operands' promotion. */
gpusum_status sum_take_types(struct sum_spec *spec, const uint8_t *types, gpusum_error *err);

/* Accepts any field values. Everything else in the project takes checked specs only. */
gpusum_status sum_check(const struct sum_spec *spec, gpusum_error *err);

/* What a mean divides by: the weights added in order, or the number of operands. */
double sum_divisor(const struct sum_spec *spec);

/* Weights such as 0.1, 0.2 and -0.3 sum to zero as written, and to a rounding error in f64. `size`
 * is the sum of the magnitudes of all `count` of them. */
bool sum_of_weights_is_zero(double sum, long double size, uint64_t count);

/* What a mean divides by, for `count` finite weights, of which each counts as often as `repeats`
 * says, or once if that is NULL. Fails if they sum to zero or infinity. */
gpusum_status sum_weights(double *divisor, const double *weights, const uint64_t *repeats,
                          size_t count, gpusum_error *err);

/* The bytes of one element of every operand; and with that of the result. */
size_t sum_operand_bytes(const struct sum_spec *spec);
size_t sum_element_bytes(const struct sum_spec *spec);

/* What to add to "overflows TYPE", where that may not be the whole cause; or "". */
const char *sum_range_note(const struct sum_spec *spec);

/* Fills `err` with GPUSUM_RANGE for `element`, and returns that status. */
gpusum_status sum_range_error(const struct sum_spec *spec, uint64_t element, gpusum_error *err);

/* Whether writing the result would damage operand `index`. Being that very operand is harmless.
 * `from` is where the operand starts and `to` where the result does, as addresses or offsets. */
bool sum_clobbers(const struct sum_spec *spec, unsigned index, size_t count, uint64_t from,
                  uint64_t to);

#endif
