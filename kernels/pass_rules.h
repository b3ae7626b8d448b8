/* What a pass does to one element, on the CPU and the GPU alike. See docs/totals.md. */
#ifndef KERNELS_PASS_RULES_H
#define KERNELS_PASS_RULES_H

#include "kernels/pass.h"
#include "kernels/rules.h"

INLINE bool folds_exactly(gpusum_type type, bool weighted)
{
    return !weighted && !element_is(type, TYPE_FLOAT);
}

/* An integer, as the i64 or u64 that its sum is. */
INLINE uint64_t exact_from_element(gpusum_type type, uint64_t bits)
{
    const uint64_t sign = element_is(type, TYPE_SIGNED) ? element_max(type) + 1 : 0;
    return (bits ^ sign) - sign;
}

INLINE uint64_t exact_fold(gpusum_type sum_type, uint64_t sum, uint64_t term, bool *bad)
{
    int64_t high = -(int64_t)(sum_type == GPUSUM_I64 ? sum >> 63 : 0);
    wide_add(sum_type, &sum, &high, term);
    return wide_result(sum_type, GPUSUM_OVERFLOW_ERROR, sum, high, bad);
}

/* With `empty`, the sum is REAL_START. */
INLINE double real_fold(double sum, double weight, double value, bool empty, bool masks, bool *bad)
{
    double folded = sum + weight * value;
    bool is_mask = masks & (fabs(value) > DBL_MAX) & (empty | (sum == value));
    *bad = !is_mask & !(fabs(folded) <= DBL_MAX);
    return is_mask ? value : folded;
}

INLINE uint64_t exact_round(gpusum_type sum_type, gpusum_type type, uint64_t sum, bool *bad)
{
    bool negative = sum_type == GPUSUM_I64 && sum >> 63;
    *bad =
        (negative && !element_is(type, TYPE_SIGNED)) || (negative ? ~sum : sum) > element_max(type);
    return sum & element_mask(type);
}

/* The one rounding. A float that was finite must stay so, and a mask stays whatever the divisor. */
INLINE uint64_t round_sum(gpusum_type sum_type, gpusum_type type, bool mean, double divisor,
                          uint64_t sum, bool *bad)
{
    const bool to_float = element_is(type, TYPE_FLOAT), exact = sum_type != GPUSUM_F64;
    if (exact && !to_float && !mean)
        return exact_round(sum_type, type, sum, bad);
    double real = real_from_element(sum_type, sum);
    if (exact && to_float)
        real = sum_type == GPUSUM_I64 ? (double)(int64_t)sum : (double)sum;
    bool is_mask = fabs(real) > DBL_MAX;
    uint64_t bits =
        real_result(type, GPUSUM_OVERFLOW_ERROR, mean && !is_mask ? real / divisor : real, bad);
    if (to_float)
        *bad = !is_mask & (fabs(real_from_element(type, bits)) > DBL_MAX);
    return bits;
}

#endif
