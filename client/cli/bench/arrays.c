#include "client/cli/bench/arrays.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/parallel.h"
#include "common/error.h"
#include "common/host.h"
#include "common/util.h"
#include "kernels/cpu.h"
#include "protocol/names.h"

constexpr size_t PAGE = 4 * KIB;
constexpr size_t BYTES_A_THREAD = 4 * MIB; /* less is not worth another thread */
#define POISON 0xff /* a NaN, -1 or the largest value: no sum that fits is these */

gpusum_status bench_arrays_create(struct bench_arrays *arrays, gpusum_client *library,
                                  unsigned operands, size_t bytes, size_t offset, gpusum_error *err)
{
    size_t stride = roundup(bytes, PAGE), total = (operands + 1) * stride + offset;
    void *memory = nullptr;
    if (library) {
        gpusum_status status = gpusum_alloc(library, total, &memory, err);
        if (status)
            return status;
    } else if (!(memory = malloc(total))) {
        return FAIL(err, GPUSUM_SYSTEM, "cannot allocate %zu bytes for the arrays", total);
    }
    *arrays = (struct bench_arrays){library ? nullptr : memory, (char *)memory + offset, stride};
    return GPUSUM_OK;
}

/* How many low bits each integer operand may use, if their sum is to fit in `width` bits. */
static int bits_that_fit(int width, unsigned operands)
{
    for (unsigned terms = 1; terms < operands; terms *= 2)
        width--;
    return width;
}

static int value_bits(gpusum_type type)
{
    return (int)type_size(type) * 8 - (type_kind(type) == TYPE_SIGNED);
}

gpusum_overflow bench_overflow(gpusum_type type, unsigned operands)
{
    bool fits = bits_that_fit(value_bits(type), operands) > 0;
    return fits ? GPUSUM_OVERFLOW_ERROR : GPUSUM_OVERFLOW_WRAP;
}

/* An element is (random & mask) | fixed. */
struct pattern {
    uint64_t mask, fixed;
};

/* Floats have either sign and a magnitude from 1/8 to 2, so that sums round and stay finite. */
static struct pattern element_pattern(const struct sum_spec *spec)
{
    switch (spec->type) {
    case GPUSUM_F16:
        return (struct pattern){0x8fff, 0x3000};
    case GPUSUM_BF16:
        return (struct pattern){0x81ff, 0x3e00};
    case GPUSUM_F32:
        return (struct pattern){0x81ffffff, 0x3e000000};
    case GPUSUM_F64:
        return (struct pattern){0x803fffffffffffff, 0x3fc0000000000000};
    default: {
        int width = MIN(value_bits(spec->type), spec->mean ? DBL_MANT_DIG : 64);
        int bits = MAX(bits_that_fit(width, spec->operands), 1);
        return (struct pattern){UINT64_MAX >> (64 - bits), 0};
    }
    }
}

/* The pattern of as many elements as fit in 64 bits. */
static struct pattern word_pattern(const struct sum_spec *spec)
{
    struct pattern pattern = element_pattern(spec);
    for (size_t bits = type_size(spec->type) * 8; bits < 64; bits *= 2) {
        pattern.mask |= pattern.mask << bits;
        pattern.fixed |= pattern.fixed << bits;
    }
    return pattern;
}

/* One walk over the arrays, of which each thread takes a range of whole pages. */
struct pass_run {
    const struct bench_arrays *arrays;
    const struct sum_spec *spec;
    size_t bytes, share;
    gpusum_status (*visit)(const struct pass_run *pass, size_t from, size_t to, gpusum_error *err);
};

static gpusum_status visit_share(void *context, const struct parallel_step *step, gpusum_error *err)
{
    const struct pass_run *pass = context;
    size_t from = step->number * pass->share;
    return pass->visit(pass, from, MIN(from + pass->share, pass->bytes), err);
}

static gpusum_status run_pass(struct pass_run pass, gpusum_error *err)
{
    size_t threads = clamp(pass.bytes / BYTES_A_THREAD, 1, host_cores());
    pass.share = roundup(howmany(pass.bytes, threads), PAGE);
    unsigned shares = (unsigned)howmany(pass.bytes, pass.share);
    const struct parallel_loop loop = {
        .name = "bench arrays",
        .steps = shares,
        .threads = shares,
        .run = visit_share,
        .context = &pass,
    };
    return parallel_run(&loop, err);
}

static gpusum_status poison(const struct pass_run *pass, size_t from, size_t to, gpusum_error *err)
{
    memset(bench_array(pass->arrays, pass->spec->operands) + from, POISON, to - from);
    return error_clear(err);
}

/* The last word may pass `to`; the stride leaves room for it. */
static gpusum_status fill(const struct pass_run *pass, size_t from, size_t to, gpusum_error *err)
{
    struct pattern pattern = word_pattern(pass->spec);
    for (unsigned i = 0; i < pass->spec->operands; i++) {
        char *operand = bench_array(pass->arrays, i);
        uint64_t seed = (uint64_t)i << 48;
        for (size_t at = from; at < to; at += sizeof(uint64_t)) {
            uint64_t word = (bench_random(seed + at) & pattern.mask) | pattern.fixed;
            memcpy(operand + at, &word, sizeof word);
        }
    }
    return poison(pass, from, to, err);
}

static gpusum_status verify(const struct pass_run *pass, size_t from, size_t to, gpusum_error *err)
{
    const struct sum_spec *spec = pass->spec;
    const char *result = bench_array(pass->arrays, spec->operands);
    const void *operands[GPUSUM_MAX_OPERANDS];
    char expected[16 * KIB];
    size_t element = type_size(spec->type);

    for (size_t at = from; at < to; at += sizeof expected) {
        size_t bytes = MIN(sizeof expected, to - at);
        for (unsigned i = 0; i < spec->operands; i++)
            operands[i] = bench_array(pass->arrays, i) + at;
        cpu_sum(spec, operands, expected, bytes / element, CPU_STORE_CACHED);
        if (memcmp(result + at, expected, bytes) == 0)
            continue;
        size_t same = 0;
        while (result[at + same] == expected[same])
            same++;
        return FAIL(err, GPUSUM_PROTOCOL, "wrong result: %s element %zu differs from the local sum",
                    type_name(spec->type), (at + same) / element);
    }
    return GPUSUM_OK;
}

gpusum_status bench_arrays_fill(const struct bench_arrays *arrays, const struct sum_spec *spec,
                                size_t bytes, gpusum_error *err)
{
    return run_pass((struct pass_run){arrays, spec, bytes, .visit = fill}, err);
}

gpusum_status bench_arrays_poison(const struct bench_arrays *arrays, const struct sum_spec *spec,
                                  size_t bytes, gpusum_error *err)
{
    return run_pass((struct pass_run){arrays, spec, bytes, .visit = poison}, err);
}

gpusum_status bench_arrays_verify(const struct bench_arrays *arrays, const struct sum_spec *spec,
                                  size_t bytes, gpusum_error *err)
{
    return run_pass((struct pass_run){arrays, spec, bytes, .visit = verify}, err);
}
