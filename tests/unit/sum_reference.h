/* docs/sums.md done the slow and obvious way, sharing no code with kernels/. An element is its
 * bits, in the low end of a uint64_t. */
#ifndef TESTS_SUM_REFERENCE_H
#define TESTS_SUM_REFERENCE_H

#include "protocol/sum.h"

/* Sums one element of each operand. False if the result is out of range. */
bool reference_sum(const struct sum_spec *spec, const uint64_t *terms, uint64_t *result);

/* The nearest element of a float type. */
uint64_t reference_float(gpusum_type type, double value);

/* Equal bits, or two NaNs. */
bool reference_same(gpusum_type type, uint64_t a, uint64_t b);

/* The bits that an element of this type has. */
uint64_t reference_mask(gpusum_type type);

#endif
