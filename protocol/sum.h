/* What to compute, apart from where the arrays are. docs/sums.md has the rules. */
#ifndef PROTOCOL_SUM_H
#define PROTOCOL_SUM_H

#include <stdbool.h>
#include <stddef.h>

#include <gpusum_types.h>

struct sum_spec {
    gpusum_type type, out_type; /* out_type is never GPUSUM_SAME_TYPE */
    gpusum_overflow overflow;
    unsigned operands;
    bool mean;
    const double *weights; /* one for each operand, or NULL */
};

/* In place of the index of the first element out of range: there is none. */
#define SUM_IN_RANGE UINT64_MAX

/* Two operands and nothing else asked: the fast special case. */
static inline bool sum_is_pair(const struct sum_spec *spec)
{
    return spec->operands == 2 && spec->out_type == spec->type && !spec->weights && !spec->mean;
}

/* Whether `out_type` is `type` or a widening of it. */
bool sum_can_widen(gpusum_type type, gpusum_type out_type);

/* Accepts any field values. Everything else in the project takes checked specs only. */
gpusum_status sum_check(const struct sum_spec *spec, gpusum_error *err);

/* What a mean divides by: the weights added in order, or the number of operands. */
double sum_divisor(const struct sum_spec *spec);

/* Weights such as 0.1, 0.2 and -0.3 sum to zero as written, and to a rounding error in f64. `size`
 * is the sum of the magnitudes of all `count` of them. */
bool sum_of_weights_is_zero(double sum, long double size, uint64_t count);

/* The bytes of one element of every operand and of the result. */
size_t sum_element_bytes(const struct sum_spec *spec);

/* What to add to "overflows TYPE", where that may not be the whole cause; or "". */
const char *sum_range_note(const struct sum_spec *spec);

/* Fills `err` with GPUSUM_RANGE for `element`, and returns that status. */
gpusum_status sum_range_error(const struct sum_spec *spec, uint64_t element, gpusum_error *err);

/* Whether writing the result would damage an operand. Being that very operand is harmless.
 * `from` is where the operand starts and `to` where the result does, as addresses or offsets. */
bool sum_clobbers(const struct sum_spec *spec, size_t count, uint64_t from, uint64_t to);

#endif
