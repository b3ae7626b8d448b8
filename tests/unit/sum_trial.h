/* One sum for a device to do, and its check against the reference. */
#ifndef TESTS_SUM_TRIAL_H
#define TESTS_SUM_TRIAL_H

#include "protocol/sum.h"

/* Bytes by which the arrays are out of line with 64. */
struct layout {
    size_t operands, stride, out;
    unsigned in_place; /* the result replaces the operand of this number, from 1 */
};

/* The arrays lie in one piece of memory, aligned to 64 bytes: guards round the result, and then
 * the operands up to the very end, where a sanitizer sees a read too many. */
struct trial {
    struct sum_spec spec;
    size_t count;
    char *memory;
    size_t bytes;
    size_t operands, stride, out; /* offsets */
    unsigned variant;             /* random; for settings that must not change the result */
};

/* Does the sum in trial->memory. Returns as cpu_sum does. */
typedef uint64_t trial_device(const struct trial *trial);

/* Seeded, and the same on every run. */
uint64_t trial_random(void);

/* Starts a trial whose operands are all zero. */
struct trial trial_new(struct sum_spec spec, size_t count, struct layout layout);
void trial_free(struct trial *trial);

/* Sets one element of each operand. */
void trial_set(struct trial *trial, size_t index, const uint64_t *terms);

/* Fails the test unless the device agrees with the reference and changes only the result. */
void trial_check(const struct trial *trial, trial_device *device);

#endif
