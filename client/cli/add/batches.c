/* The frames are summed a batch at a time, in order. Each batch gives a partial sum, which is the
 * first operand of the next. A partial sum is an exact integer, or the same f64 that one long sum
 * would hold at that point. So the result is rounded and checked for overflow only at the end. */
#include "client/cli/add/batches.h"

#include "client/cli/add/fault.h"
#include "client/cli/add/frames.h"
#include "kernels/simd.h"

enum { MOST_FRAMES = GPUSUM_MAX_OPERANDS - 1 };

/* The room starts with arrays of 64 bits: two partial sums, and the local sum of --verify. */
enum { PARTIAL_ARRAYS = 3 };

/* How a partial sum is kept. No element type can hold the last two kinds, so they are summed in
 * this thread and not on the backend. */
enum partial_kind {
    PARTIAL_I64,     /* integers with no weights, whose sum an f64 would hold exactly too */
    PARTIAL_F64,     /* floats, weights, and larger integers */
    PARTIAL_CHECKED, /* an f64 that is NaN once a 64-bit integer has been beyond 2^53 */
    PARTIAL_WIDE,    /* 128 bits, in two arrays */
};

struct batch {
    const struct slab *slab;
    enum partial_kind kind;
    void *partial, *spare; /* `spare` takes the next partial sum, or the high half of a wide one */
    void *expected;
    unsigned char *room; /* for frames */
    size_t capacity;     /* in frames */

    /* The next frame to read. */
    unsigned operand;
    uint64_t frame;

    /* The terms: the partial sum, and then `count` frames. */
    unsigned count;
    const void *arrays[GPUSUM_MAX_OPERANDS];
    uint8_t types[GPUSUM_MAX_OPERANDS];
    double weights[GPUSUM_MAX_OPERANDS];
};

static size_t partial_bytes(size_t count)
{
    return roundup(count * sizeof(double), SLAB_ALIGNMENT);
}

static size_t frame_bytes(const struct plan *plan, size_t count)
{
    return count * type_size(plan->methods->widest);
}

static size_t frames_room(const struct plan *plan, size_t count)
{
    const size_t frame = frame_bytes(plan, count);
    return MIN(MIN(plan->frame_count, MOST_FRAMES) * frame,
               MAX(BATCH_BYTES, BATCH_LEAST_FRAMES * frame));
}

size_t batches_room(const struct plan *plan, size_t count)
{
    return PARTIAL_ARRAYS * partial_bytes(count) + frames_room(plan, count);
}

/* The spec of the whole sum, without its number of operands. Its type is their widest. */
static struct sum_spec whole_spec(const struct plan *plan)
{
    return (struct sum_spec){
        .type = plan->methods->widest,
        .out_type = plan->result.tensors->dtype.scalar,
        .overflow = plan->request->overflow,
        .mean = plan->request->mean,
        .weights = plan->request->weights,
    };
}

static enum partial_kind choose_kind(const struct plan *plan)
{
    const struct sum_spec whole = whole_spec(plan);
    const size_t bits = 8 * type_size(whole.type);
    if (plan->has_float_frames)
        return PARTIAL_F64;
    if (!whole.weights && bits < DBL_MANT_DIG && plan->frame_count <= REAL_EXACT >> bits)
        return PARTIAL_I64;
    if (type_kind(whole.out_type) == TYPE_FLOAT)
        return PARTIAL_F64;
    if (!whole.weights && !whole.mean)
        return PARTIAL_WIDE;
    return bits < DBL_MANT_DIG ? PARTIAL_F64 : PARTIAL_CHECKED;
}

/* Reads as many frames as fit. Afterwards `count` is 0 if none was left. */
static gpusum_status read_batch(struct batch *batch, gpusum_error *err)
{
    const struct slab *slab = batch->slab;
    const struct plan *plan = slab->plan;
    unsigned char *to = batch->room;
    for (batch->count = 0; batch->count < batch->capacity && batch->operand < plan->count;) {
        const struct frame_range range = {
            .operand = batch->operand,
            .first_frame = batch->frame,
            .first_scalar = slab->offset / type_size(plan->result.tensors->dtype.scalar),
            .frames =
                MIN(batch->capacity - batch->count, plan->frames[batch->operand] - batch->frame),
            .scalars = slab->count,
        };
        const gpusum_type type = plan->sources[range.operand]->type;
        const size_t stride = slab->count * type_size(type);
        if (frames_read(plan, range, to, stride, err))
            return GPUSUM_SYSTEM;
        for (size_t i = 0; i < range.frames; i++, to += stride) {
            const unsigned term = ++batch->count;
            batch->arrays[term] = to;
            batch->types[term] = type;
            batch->weights[term] =
                plan->request->weights ? plan->request->weights[range.operand] : 1;
        }
        batch->frame += range.frames;
        if (batch->frame == plan->frames[range.operand]) {
            batch->operand++;
            batch->frame = 0;
        }
    }
    return GPUSUM_OK;
}

/* Sums the batch's terms from `first` on, as `spec` says, into the slab's `out`. */
static gpusum_status sum_terms(const struct batch *batch, unsigned first, struct sum_spec spec,
                               const struct slab *slab, const struct backend *backend,
                               gpusum_error *err)
{
    spec.operands = batch->count + 1 - first;
    spec.weights = spec.weights ? batch->weights + first : nullptr;
    sum_set_types(&spec, batch->types + first);
    return slab_sum(slab, &spec, batch->arrays + first, backend, err);
}

static gpusum_status add_on_backend(struct batch *batch, bool is_first,
                                    const struct backend *backend, gpusum_error *err)
{
    const struct sum_spec spec = {
        .out_type = batch->kind == PARTIAL_I64 ? GPUSUM_I64 : GPUSUM_F64,
        .weights = batch->slab->plan->request->weights,
    };
    batch->arrays[0] = batch->partial;
    batch->types[0] = spec.out_type;
    batch->weights[0] = 1;
    /* Not in place, since a worker that dies could leave that half done. */
    struct slab next = *batch->slab;
    next.out = batch->spare;
    next.expected = batch->expected;
    batch->spare = batch->partial;
    batch->partial = next.out;
    return sum_terms(batch, is_first, spec, &next, backend, err);
}

/* These sums start at +0, which would be wrong for a sum of -0. But the result is an integer. */
static void add_here(const struct batch *batch)
{
    double *reals = batch->partial;
    uint64_t *low = batch->partial;
    int64_t *high = batch->spare;
    for (unsigned k = 1; k <= batch->count; k++) {
        const gpusum_type type = batch->types[k];
        for (size_t i = 0; i < batch->slab->count; i++) {
            const uint64_t bits = element_load(type, batch->arrays[k], i);
            if (batch->kind == PARTIAL_WIDE)
                wide_add(type, &low[i], &high[i], bits);
            else
                reals[i] = real_add(type, false, reals[i], batch->weights[k], bits);
        }
    }
}

static uint64_t result_at(const struct batch *batch, const struct sum_spec *whole, size_t index,
                          bool *bad)
{
    const uint64_t bits = element_load(GPUSUM_U64, batch->partial, index);
    if (batch->kind == PARTIAL_WIDE)
        return wide_result(whole->out_type, whole->overflow, bits,
                           ((const int64_t *)batch->spare)[index], bad);
    double sum = batch->kind == PARTIAL_I64 ? (double)(int64_t)bits : f64_from_bits(bits);
    if (whole->mean)
        sum /= batch->slab->plan->divisor;
    return real_result(whole->out_type, whole->overflow, sum, bad);
}

static gpusum_status finish(const struct batch *batch, gpusum_error *err)
{
    const struct slab *slab = batch->slab;
    const struct sum_spec whole = whole_spec(slab->plan);
    for (size_t i = 0; i < slab->count; i++) {
        bool bad;
        element_store(whole.out_type, slab->out, i, result_at(batch, &whole, i, &bad));
        if (bad)
            return fault_out_of_range(slab->plan, &whole, slab_offset_of(slab, i), err);
    }
    return GPUSUM_OK;
}

gpusum_status batches_compute(const struct slab *slab, const struct backend *backend,
                              gpusum_error *err)
{
    const struct plan *plan = slab->plan;
    const size_t bytes = partial_bytes(slab->count);
    struct batch batch = {
        .slab = slab,
        .kind = choose_kind(plan),
        .partial = slab->room,
        .spare = slab->room + bytes,
        .expected = slab->expected ? slab->room + 2 * bytes : nullptr,
        .room = slab->room + PARTIAL_ARRAYS * bytes,
        .capacity = frames_room(plan, slab->count) / frame_bytes(plan, slab->count),
    };
    gpusum_status status = read_batch(&batch, err);
    if (!status && batch.count == plan->frame_count)
        return sum_terms(&batch, 1, whole_spec(plan), slab, backend, err);

    memset(slab->room, 0, 2 * bytes);
    for (bool is_first = true; !status && batch.count > 0; is_first = false) {
        if (batch.kind == PARTIAL_I64 || batch.kind == PARTIAL_F64)
            status = add_on_backend(&batch, is_first, backend, err);
        else
            add_here(&batch);
        if (!status)
            status = read_batch(&batch, err);
    }
    return status ? status : finish(&batch, err);
}
