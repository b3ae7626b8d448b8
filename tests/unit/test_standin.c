/* The stand-in CUDA runtime is only worth having if it is late, fails and objects as it says. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "kernels/cuda.h"

enum { BYTES = 64 };

/* Each scene runs in a process of its own, which starts with these on the first of two GPUs. */
static cudaStream_t stream;
static cudaEvent_t event;
static char *device, *pinned, pageable[BYTES];

static void start(void)
{
    setenv("STANDIN_GPUS", "2", 1);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDefault);
    cudaMalloc((void **)&device, BYTES);
    cudaHostAlloc((void **)&pinned, BYTES, cudaHostAllocMapped);
}

/* Returns the wait status. `said` gets what went to stderr. */
static int play(int (*scene)(void), const char *name, const char *value, char said[256])
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(ends[1], STDERR_FILENO);
        setenv(name, value, 1);
        start();
        _exit(scene());
    }
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(read(ends[0], memset(said, 0, 256), 255) >= 0);
    close(ends[0]);
    return status;
}

/* The stream is so slow that work stays queued. */
static void expect_abort(int (*scene)(void), const char *cause)
{
    char said[256];
    int status = play(scene, "STANDIN_SLOW_STREAM_US", "1000000000", said);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    if (!strstr(said, cause))
        fail_msg("\"%s\" lacks \"%s\"", said, cause);
}

static void expect_true(int (*scene)(void), const char *name, const char *value)
{
    char said[256];
    int status = play(scene, name, value, said);
    assert_string_equal(said, "");
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == true);
}

static int copy_from_pageable(void)
{
    return cudaMemcpyAsync(device, pageable, BYTES, cudaMemcpyHostToDevice, stream);
}

static int copy_past_the_end(void)
{
    return cudaMemcpyAsync(pinned, device + 1, BYTES, cudaMemcpyDeviceToHost, stream);
}

static int record_on_another_gpu(void)
{
    return cudaSetDevice(1) || cudaEventRecord(event, stream);
}

static int register_twice(void)
{
    return cudaHostRegister(pageable + 8, 8, cudaHostRegisterPortable) ||
           cudaHostRegister(pageable, 9, cudaHostRegisterPortable);
}

static int unregister_early(void)
{
    return cudaHostRegister(pageable, BYTES, cudaHostRegisterPortable) || copy_from_pageable() ||
           cudaHostUnregister(pageable);
}

static int free_early(void)
{
    return cudaMemsetAsync(device, 0, BYTES, stream) || cudaFree(device);
}

static void misuse_aborts(void **)
{
    expect_abort(copy_from_pageable, "is not in pinned memory");
    expect_abort(copy_past_the_end, "runs past the end");
    expect_abort(record_on_another_gpu, "belongs to GPU 0, but GPU 1 is current");
    expect_abort(register_twice, "overlap");
    expect_abort(unregister_early, "cudaHostUnregister: queued work still uses");
    expect_abort(free_early, "cudaFree: queued work still uses");
}

static int overtake(void)
{
    cudaStream_t quick;
    cudaStreamCreateWithFlags(&quick, cudaStreamNonBlocking);
    cudaMemsetAsync(device, 0, BYTES, stream);
    cudaEventRecord(event, stream);
    pinned[0] = 0;
    cudaMemcpyAsync(pinned, device, 1, cudaMemcpyDeviceToHost, quick);
    return !cudaStreamSynchronize(quick) && pinned[0] != 0 &&
           cudaEventQuery(event) == cudaErrorNotReady;
}

static void a_slow_stream_is_overtaken_and_fresh_memory_is_poisoned(void **)
{
    expect_true(overtake, "STANDIN_SLOW_STREAM_US", "1000000000");
}

static cudaError_t sum_and_wait(void)
{
    struct sum_spec spec = {GPUSUM_F32, GPUSUM_F32, .operands = 2};
    struct array array = {device, GPUSUM_F32, IN_GPU_MEMORY};
    struct cuda_arrays arrays = {.operands = (struct cuda_operand[]){{array, 1}, {array, 1}},
                                 .out = array,
                                 .count = 1,
                                 .first_bad = (void *)(device + 8),
                                 .any_bad = (void *)pinned};
    cuda_sum_launch(&spec, &arrays, 32, stream);
    cudaEventRecord(event, stream);
    return cudaEventSynchronize(event);
}

static int fail_the_second(void)
{
    cudaError_t first = sum_and_wait(), second = sum_and_wait();
    cudaGetLastError();
    return !first && second == cudaErrorIllegalAddress && cudaGetLastError() == second &&
           cudaStreamDestroy(stream) == second && cudaFree(device) == second;
}

static void a_failure_lasts(void **)
{
    expect_true(fail_the_second, "STANDIN_FAIL_AFTER", "2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(misuse_aborts),
        cmocka_unit_test(a_slow_stream_is_overtaken_and_fresh_memory_is_poisoned),
        cmocka_unit_test(a_failure_lasts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
