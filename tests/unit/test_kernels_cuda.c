/* The suite of sums on the GPU. An argument is a pattern of tests to skip: 'huge*' spares the one
 * that takes 8 GiB of the GPU's memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "common/util.h"
#include "kernels/cuda.h"
#include "tests/unit/sum_suite.h"

#define CHECK(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

enum { SKIPPED = 77 };

static cudaStream_t stream;
static struct cuda_operand *table;
static unsigned long long *first_bad;
static int *any_bad;
static char *pinned; /* all copies go through here */
static const size_t PINNED_BYTES = 4 * MIB;

static void copy_in(void *to, const void *from, size_t bytes)
{
    assert_true(bytes <= PINNED_BYTES);
    CHECK(cudaMemcpyAsync(to, memcpy(pinned, from, bytes), bytes, cudaMemcpyHostToDevice, stream));
    CHECK(cudaStreamSynchronize(stream));
}

static void copy_out(void *to, const void *from, size_t bytes)
{
    assert_true(bytes <= PINNED_BYTES);
    CHECK(cudaMemcpyAsync(pinned, from, bytes, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    memcpy(to, pinned, bytes);
}

/* Operand i starts `i * stride` bytes after `in`. */
struct evenly_spaced {
    char *in, *out;
    size_t stride;
    uint64_t count;
};

static uint64_t launch(const struct sum_spec *spec, struct evenly_spaced at, unsigned block_size)
{
    static struct cuda_operand operands[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < spec->operands; i++)
        operands[i] =
            (struct cuda_operand){{at.in + i * at.stride, sum_type_of(spec, i), IN_GPU_MEMORY},
                                  spec->weights ? spec->weights[i] : 1};
    copy_in(table, operands, spec->operands * sizeof *table);
    struct cuda_arrays arrays = {operands, table,     {at.out, spec->out_type, IN_GPU_MEMORY},
                                 at.count, first_bad, any_bad};
    *any_bad = 0;
    CHECK(cudaMemsetAsync(first_bad, 0xff, sizeof *first_bad, stream));
    CHECK(cuda_sum_launch(spec, &arrays, block_size, stream));
    uint64_t bad;
    copy_out(&bad, first_bad, sizeof bad);
    assert_int_equal(*any_bad, bad != SUM_IN_RANGE);
    return bad;
}

static uint64_t sum_on_gpu(const struct trial *trial)
{
    static const unsigned block_sizes[] = {32, 96, 256, 1024};
    char *memory;
    CHECK(cudaMalloc((void **)&memory, trial->bytes));
    copy_in(memory, trial->memory, trial->bytes);
    struct evenly_spaced arrays = {.in = memory + trial->operands,
                                   .stride = trial->stride,
                                   .out = memory + trial->out,
                                   .count = trial->count};
    uint64_t bad =
        launch(&trial->spec, arrays, block_sizes[trial->variant % COUNT_OF(block_sizes)]);
    copy_out(trial->memory, memory, trial->bytes);
    CHECK(cudaFree(memory));
    return bad;
}

/* Adds an array to itself, as a pair and as three operands. Its end differs from its start, where
 * an index cut to 32 bits would land. */
static void huge_launch_past_2_to_the_32_elements(void **)
{
    enum { END = 4099 };
    const uint64_t count = (UINT64_C(1) << 32) + END;
    const size_t out_at = roundup(count, 256);
    char *in;
    if (cudaMalloc((void **)&in, out_at + count + 1) == cudaErrorMemoryAllocation) {
        print_message("The GPU does not have 8 GiB free\n");
        skip();
    }
    struct evenly_spaced arrays = {.in = in, .out = in + out_at, .count = count};
    for (unsigned operands = 2; operands <= 3; operands++) {
        struct sum_spec spec = {GPUSUM_U8, GPUSUM_U8, GPUSUM_OVERFLOW_ERROR, operands,
                                .mean = false};
        CHECK(cudaMemsetAsync(in, 1, out_at + count + 1, stream));
        CHECK(cudaMemsetAsync(in + count - END, 7, END, stream));
        assert_int_equal(launch(&spec, arrays, 256), SUM_IN_RANGE);

        uint8_t start[END], end[2 * END + 1]; /* with the byte after the result */
        copy_out(start, in + out_at, sizeof start);
        copy_out(end, in + out_at + count + 1 - sizeof end, sizeof end);
        for (size_t i = 0; i < END; i++) {
            assert_int_equal(start[i], operands);
            assert_int_equal(end[i], operands);
            assert_int_equal(end[END + i], 7 * operands);
        }
        assert_int_equal(end[sizeof end - 1], 1);

        CHECK(cudaMemsetAsync(in + count - 100, 200, 100, stream));
        assert_int_equal(launch(&spec, arrays, 256), count - 100);
    }
    CHECK(cudaFree(in));
}

static bool has_gpu(void)
{
    int driver = 0, gpus;
    cudaDriverGetVersion(&driver);
    cudaError_t error = cudaGetDeviceCount(&gpus);
    return driver && error != cudaErrorNoDevice && error != cudaErrorStubLibrary;
}

static cudaError_t set_up(void)
{
    cudaError_t error;
    (void)((error = cuda_sum_load()) ||
           (error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) ||
           (error = cudaMalloc((void **)&table, GPUSUM_MAX_OPERANDS * sizeof *table)) ||
           (error = cudaMalloc((void **)&first_bad, sizeof *first_bad)) ||
           (error = cudaHostAlloc((void **)&any_bad, sizeof *any_bad, cudaHostAllocMapped)) ||
           (error = cudaHostAlloc((void **)&pinned, PINNED_BYTES, cudaHostAllocDefault)));
    return error;
}

static bool tear_down(void)
{
    return !(cudaFreeHost(pinned) || cudaFreeHost(any_bad) || cudaFree(first_bad) ||
             cudaFree(table) || cudaStreamDestroy(stream));
}

int main(int argc, char **argv)
{
    if (!has_gpu()) {
        puts("Skipped: this host has no GPU");
        return SKIPPED;
    }
    cudaError_t error = set_up();
    if (error) {
        fprintf(stderr, "Cannot use the GPU: %s\n", cudaGetErrorString(error));
        return 1;
    }
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    const struct CMUnitTest huge[] = {cmocka_unit_test(huge_launch_past_2_to_the_32_elements)};
    int failed = sum_suite_run("CUDA", sum_on_gpu) + cmocka_run_group_tests(huge, nullptr, nullptr);
    return !tear_down() || failed;
}
