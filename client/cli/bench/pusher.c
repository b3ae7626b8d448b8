#include "client/cli/bench/pusher.h"

#include <stdlib.h>

#include "common/error.h"
#include "kernels/simd.h"

static gpusum_status run_batch(const struct bench_pusher *pusher, const gpusum_push *push,
                               gpusum_error *err)
{
    const size_t count = pusher->work->depth;
    gpusum_push *pushes = calloc(count, sizeof *pushes);
    if (!pushes)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < count; i++)
        pushes[i] = *push;
    gpusum_status status = gpusum_total_submit(pusher->total, pushes, count, err);
    free(pushes);
    return status ? status : bench_await(pusher->library, count, err);
}

gpusum_status bench_push_round(struct bench_pusher *pusher, gpusum_error *err)
{
    const struct bench_work *work = pusher->work;
    const uint64_t count = work->size / type_size(work->spec.type);
    const gpusum_tensor array = {
        .type = work->spec.type, .rank = 1, .shape = &count, .data = pusher->data};
    const gpusum_push push = {.tensors = &array, .tensor_count = 1};
    pusher->pushes += work->depth;
    return work->batch ? run_batch(pusher, &push, err)
                       : gpusum_total_push(pusher->total, &push, err);
}

/* It allows a small error, since the order of arrival can change the last bits. One push more or
 * less would change far more. */
static bool is_right_at(const struct bench_pusher *pusher, const struct bench_arrays *operands,
                        const double *sums, size_t index)
{
    const struct sum_spec *spec = &pusher->work->spec;
    double sum = 0, magnitude = 0, pushes = (double)pusher->pushes;
    for (unsigned i = 0; i < spec->operands; i++) {
        const uint64_t bits = element_load(spec->type, bench_array(operands, i), index);
        const double value = real_from_element(spec->type, bits);
        sum += value;
        magnitude += fabs(value);
    }
    return fabs(sums[index] - pushes * sum) <= 1e-9 * pushes * magnitude;
}

gpusum_status bench_push_verify(const struct bench_pusher *pusher,
                                const struct bench_arrays *operands, gpusum_error *err)
{
    gpusum_snapshot *snapshot;
    if (gpusum_total_pull(pusher->total, &(gpusum_pull){.out_type = GPUSUM_F64}, &snapshot, err))
        return err->status;
    bool right = snapshot->pushes == pusher->pushes * pusher->work->spec.operands;
    for (size_t i = 0; right && i < snapshot->size / sizeof(double); i++)
        right = is_right_at(pusher, operands, snapshot->tensors->data, i);
    gpusum_snapshot_free(snapshot);
    return right ? GPUSUM_OK
                 : FAIL(err, GPUSUM_PROTOCOL, "wrong result: it differs from the local sum");
}
