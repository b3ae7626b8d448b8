/* Passes over a total on the GPU. Each block takes one tile of one span. The types are arguments
 * and not templates, since memory sets the speed. */
#include "kernels/cuda.h"

#include <sys/param.h>

extern "C" {
#include "protocol/names.h"
}
#include "kernels/pass_rules.h"

namespace
{

constexpr unsigned THREADS = 256, EACH = 4, TILE = THREADS * EACH;

INLINE uint64_t load(const char *values, unsigned size, uint64_t index)
{
    return size == 1   ? ((const uint8_t *)values)[index]
           : size == 2 ? ((const uint16_t *)values)[index]
           : size == 4 ? ((const uint32_t *)values)[index]
                       : ((const uint64_t *)values)[index];
}

INLINE void store(char *values, unsigned size, uint64_t index, uint64_t bits)
{
    if (size == 1)
        ((uint8_t *)values)[index] = (uint8_t)bits;
    else if (size == 2)
        ((uint16_t *)values)[index] = (uint16_t)bits;
    else if (size == 4)
        ((uint32_t *)values)[index] = (uint32_t)bits;
    else
        ((uint64_t *)values)[index] = bits;
}

template <pass_kind kind>
__global__ __launch_bounds__(THREADS) void run_pass(const pass pass, unsigned long long *first_bad,
                                                    int *any_bad)
{
    unsigned which = 0;
    uint64_t tile = blockIdx.x;
    for (uint64_t tiles; tile >= (tiles = howmany(pass.spans[which].count, TILE)); which++)
        tile -= tiles;
    const pass_span span = pass.spans[which];
    const unsigned size = element_size(span.type);
    const uint64_t start = tile * TILE + threadIdx.x;
    uint64_t *const sums = pass.sums + span.first;

    /* All loads come first, so that they are under way together. */
    uint64_t before[EACH] = {}, values[EACH] = {};
#pragma unroll
    for (unsigned i = 0; i < EACH; i++) {
        const uint64_t at = start + i * THREADS;
        if (at < span.count && !pass.empty)
            before[i] = sums[at];
        if (at < span.count && kind != PASS_ROUND)
            values[i] = load(span.values, size, at);
    }
#pragma unroll
    for (unsigned i = 0; i < EACH; i++) {
        const uint64_t at = start + i * THREADS;
        if (at >= span.count)
            return;
        bool bad;
        uint64_t after;
        if (kind == PASS_ROUND)
            after = round_sum(span.sum_type, span.type, pass.mean, pass.weight, before[i], &bad);
        else if (folds_exactly(span.type, pass.weighted))
            after = exact_fold(span.sum_type, before[i], exact_from_element(span.type, values[i]),
                               &bad);
        else
            after = f64_bits(real_fold(
                pass.empty ? REAL_START : real_from_element(span.sum_type, before[i]), pass.weight,
                real_from_element(span.type, values[i]), pass.empty, pass.masks, &bad));

        if (kind == PASS_ROUND)
            store(span.values, size, at, after);
        if (kind == PASS_FOLD)
            sums[at] = after;
        else if (bad && atomicMin(first_bad, span.first + at) == SUM_IN_RANGE)
            *any_bad = 1;
    }
}

} // namespace

cudaError_t cuda_pass_launch(const pass *pass, unsigned long long *first_bad, int *any_bad,
                             cudaStream_t stream)
{
    uint64_t tiles = 0;
    for (unsigned i = 0; i < pass->span_count; i++)
        tiles += howmany(pass->spans[i].count, TILE);
    if (tiles > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    auto kernel = pass->kind == PASS_CHECK  ? run_pass<PASS_CHECK>
                  : pass->kind == PASS_FOLD ? run_pass<PASS_FOLD>
                                            : run_pass<PASS_ROUND>;
    void *arguments[] = {(void *)pass, &first_bad, &any_bad};
    return cudaLaunchKernel((const void *)kernel, dim3((unsigned)tiles), dim3(THREADS), arguments,
                            0, stream);
}
