/* A stand-in for the CUDA runtime and our kernels, so that tests run the CUDA host code without a
 * GPU. It is never shipped or timed. Each stream is a thread that runs late and out of step with
 * the others, and fresh memory is poisoned. Misuse that real CUDA may forgive, or punish only now
 * and then, aborts with a message. The environment sets the rest:
 *
 *   STANDIN_GPUS            how many GPUs there are (1)
 *   STANDIN_DRIVER          none, old or broken
 *   STANDIN_GPU_0, _1, ...  what is wrong with that GPU: old, prohibited, taken (by another
 *                           process), full, no_code (in the build) or new (for the driver)
 *   STANDIN_SEED            of the delays (0)
 *   STANDIN_DELAY_US        each operation runs up to this long after it was enqueued (200)
 *   STANDIN_SLOW_STREAM_US  the first stream of GPU 0 also pauses this long before each operation
 *   STANDIN_SLOW_GPU_US     the same for every stream of GPU 0
 *   STANDIN_HOLD            a path: while that file exists, no operation runs. Each one that is
 *                           held up adds a byte to the file
 *   STANDIN_FAIL_AFTER      N: when the Nth launch is due, every GPU fails for good with error 700
 *   STANDIN_HANG_AFTER      N: when the Nth launch is due, every stream stops for good */
#ifndef STANDIN_STANDIN_H
#define STANDIN_STANDIN_H

#include "common/host.h"
#include "common/list.h"
#include "kernels/cuda.h"

constexpr size_t GPU_MEMORY = 16 * GIB;

struct standin {
    /* Guards all state of every module here. Operations run without it. */
    pthread_mutex_t lock;
    pthread_cond_t progress; /* an operation has ended */
    size_t pending;          /* operations that have not */
    bool failed, hung;
};
extern struct standin standin;

/* The number in the environment variable `name`. */
long standin_setting(const char *name, long unset);

/* Whether STANDIN_GPU_N names that fault for GPU N. */
bool standin_gpu_is(int device, const char *fault);

/* A call into the runtime. The lock is held from call_begin to call_end. */
struct call {
    const char *name;
    int device;        /* the thread's current one */
    cudaError_t error; /* at first, that of a bad driver or a failed GPU */
};
struct call call_begin(const char *name);
cudaError_t call_end(const struct call *call);

/* Waits for an operation to end, which may fail the call. */
void call_wait(struct call *call);

/* Aborts with a message, in printf's form, unless `condition` holds. */
#define REQUIRE(call, condition, ...) ((condition) ? (void)0 : misuse(call, __VA_ARGS__))
[[noreturn, gnu::format(printf, 2, 3)]] void misuse(const struct call *call, const char *format,
                                                    ...);
void require_current(const struct call *call, const char *what, int device);

/* Work on a stream. A struct that starts with this holds the rest; the stream frees it. */
struct op {
    struct link link;
    nanos due;
    bool fails, hangs;
    void (*run)(struct op *op);    /* without the lock, and not on a failed GPU; may be NULL */
    void (*finish)(struct op *op); /* with the lock; may be NULL */
    struct region *regions[16];    /* in use until then */
    unsigned region_count;
};

/* Enqueues a copy of the `size` bytes at `op`, unless the call has failed. */
void stream_enqueue(const struct call *call, cudaStream_t stream, const struct op *op, size_t size);

enum memory { MEMORY_DEVICE = 1, MEMORY_PINNED = 2, MEMORY_REGISTERED = 4 };

/* Requires that the bytes lie in one region of those `kinds`, and adds it to the op's. */
void memory_claim(const struct call *call, struct op *op, const char *what, unsigned kinds,
                  const void *pointer, size_t bytes);

/* Makes memory that the driver has mapped known as the current GPU's, or no longer. */
void memory_note_mapped(void *pointer, size_t bytes);
void memory_note_unmapped(void *pointer);

/* Whether any memory was allocated or registered with that GPU current, and is not yet freed. */
bool memory_in_use(int device);

/* Counts an operation as a user of its regions (+1), or no longer (-1). */
void memory_count_user(const struct op *op, int change);

#endif
