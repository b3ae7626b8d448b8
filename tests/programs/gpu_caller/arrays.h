/* Arrays of i32 in each place where a caller can have them, with values that can be checked. */
#ifndef TESTS_PROGRAMS_GPU_CALLER_ARRAYS_H
#define TESTS_PROGRAMS_GPU_CALLER_ARRAYS_H

#include "common/gpu_driver.h"
#include "tests/programs/check.h"

#define DRIVER(name, ...) CHECK(!gpu_driver.name(__VA_ARGS__), "the driver failed")
#define OK(...) EXPECT(GPUSUM_OK, __VA_ARGS__)

/* In elements of i32. A large array moves to a scratch block, and is worth a group's vote. */
enum { SMALL = 1001, LARGE = (2 << 20) + 3 };

/* Each is also a letter in the arguments. */
enum place { HOST = 'h', HOST_BLOCK = 's', GPU = 'g', GPU_BLOCK = 'b' };

struct array {
    enum place place;
    size_t count;
    int32_t *data;
    int32_t *values; /* on the host; what is being copied to `data`, or was last read from it */
};

extern gpusum_client *client;
extern int device;
extern thread_local gpusum_gpu gpu;
/* Each thread has its own pattern, so that one cannot pass with the result of another. */
extern thread_local unsigned thread_number;

/* Gives this thread the device's context, and a stream in `gpu`. */
void enter_gpu(void);

struct array new_array(enum place place, size_t count);
void free_array(struct array *array);

/* With the pattern times `factor`. On a GPU that is only queued: the library has to wait for it. */
void fill(const struct array *array, int32_t factor);
void expect_values(const struct array *array, int32_t factor);

gpusum_job doubling(const struct array *from, const struct array *to);

#endif
