/* Sums on the calling thread, with the widest SIMD that the host has. */
#ifndef KERNELS_CPU_H
#define KERNELS_CPU_H

#include "kernels/pass.h"
#include "protocol/sum.h"

enum cpu_store {
    CPU_STORE_CACHED,    /* the result is about to be read */
    CPU_STORE_STREAMING, /* the result is larger than the caches: write past them */
};

/* Sums `count` elements of the spec's operands into `out`, which may be one of them if the element
 * sizes match. Any alignment. Returns SUM_IN_RANGE, or the index of the first element out of range,
 * in which case `out` holds anything. Stays within the arrays even while they are being changed. */
uint64_t cpu_sum(const struct sum_spec *spec, const void *const *operands, void *out, size_t count,
                 enum cpu_store store);

/* Runs `count` elements of a pass from `first`, counted through its spans. Returns SUM_IN_RANGE, or
 * the lowest index among the sums of an element that is bad. */
uint64_t cpu_pass(const struct pass *pass, uint64_t first, uint64_t count);

/* The instruction set in use, such as "AVX2". */
const char *cpu_sum_isa(void);

#endif
