/* The arrays of one benchmark client: filled at random, and checked against cpu_sum. */
#ifndef CLIENT_CLI_BENCH_ARRAYS_H
#define CLIENT_CLI_BENCH_ARRAYS_H

#include <gpusum.h>

#include "protocol/sum.h"

/* Each operand and then the result, `stride` bytes apart in one allocation. */
struct bench_arrays {
    void *ordinary; /* the allocation if it is from malloc; a block is freed with its client */
    char *first;
    size_t stride;
};

/* Makes room for `operands` arrays and a result of `bytes` each, `offset` bytes past alignment.
 * They lie in a block of `library`, or come from malloc if that is NULL. */
gpusum_status bench_arrays_create(struct bench_arrays *arrays, gpusum_client *library,
                                  unsigned operands, size_t bytes, size_t offset,
                                  gpusum_error *err);

/* Operand `index`; the one past the last is the result. */
static inline char *bench_array(const struct bench_arrays *arrays, unsigned index)
{
    return arrays->first + index * arrays->stride;
}

/* GPUSUM_OVERFLOW_ERROR, or WRAP if the type is so narrow that a sum of that many ones might not
 * fit. */
gpusum_overflow bench_overflow(gpusum_type type, unsigned operands);

/* A pass works on the first `bytes` of each array, on every core. */
typedef gpusum_status bench_pass(const struct bench_arrays *arrays, const struct sum_spec *spec,
                                 size_t bytes, gpusum_error *err);

/* Gives the operands random values. Touches the result too, so that its pages exist. */
bench_pass bench_arrays_fill;

/* Overwrites the result with what no sum gives. */
bench_pass bench_arrays_poison;

/* Fails unless the result has the bits that cpu_sum gives. */
bench_pass bench_arrays_verify;

/* 64 well-mixed bits for each number. */
static inline uint64_t bench_random(uint64_t number)
{
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    return bits ^ bits >> 31;
}

#endif
