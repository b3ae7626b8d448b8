/* What streams do: copies, fills, and the kernels of kernels/cuda.h. Like a GPU, each reads its
 * memory when it runs, and not when it is enqueued. */
#include <string.h>

#include "kernels/cpu.h"
#include "protocol/names.h"
#include "tests/standin/standin.h"

struct copy {
    struct op op;
    void *to;
    const void *from; /* NULL for a fill */
    int fill;
    size_t bytes;
};

static void run_copy(struct op *op)
{
    struct copy *copy = CONTAINER_OF(op, struct copy, op);
    if (copy->from)
        memmove(copy->to, copy->from, copy->bytes);
    else
        memset(copy->to, copy->fill, copy->bytes);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    const unsigned host = MEMORY_PINNED | MEMORY_REGISTERED;
    bool in = kind == cudaMemcpyHostToDevice, out = kind == cudaMemcpyDeviceToHost;
    struct copy copy = {.op.run = run_copy, .to = to, .from = from, .bytes = bytes};
    struct call call = call_begin(__func__);
    if (bytes) {
        memory_claim(&call, &copy.op, "the source", in ? host : MEMORY_DEVICE, from, bytes);
        memory_claim(&call, &copy.op, "the target", out ? host : MEMORY_DEVICE, to, bytes);
        stream_enqueue(&call, stream, &copy.op, sizeof copy);
    }
    return call_end(&call);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream)
{
    struct copy copy = {.op.run = run_copy, .to = to, .fill = value, .bytes = bytes};
    struct call call = call_begin(__func__);
    if (bytes) {
        memory_claim(&call, &copy.op, "the target", MEMORY_DEVICE, to, bytes);
        stream_enqueue(&call, stream, &copy.op, sizeof copy);
    }
    return call_end(&call);
}

/* As one operation for each copy, since an operation can hold only a few regions. */
cudaError_t cuda_copy_launch(const struct cuda_copy *copies, unsigned count, cudaStream_t stream)
{
    const unsigned any = MEMORY_DEVICE | MEMORY_PINNED | MEMORY_REGISTERED;
    struct call call = call_begin(__func__);
    REQUIRE(&call, count > 0 && count <= CUDA_MOST_COPIES, "there are %u copies", count);
    for (const struct cuda_copy *each = copies; each < copies + count; each++) {
        struct copy copy = {
            .op.run = run_copy, .to = each->to, .from = each->from, .bytes = each->bytes};
        REQUIRE(&call,
                copy.bytes &&
                    ((uintptr_t)copy.to | (uintptr_t)copy.from) % CUDA_COPY_ALIGNMENT == 0,
                "a copy is empty or not aligned");
        memory_claim(&call, &copy.op, "the source", any, copy.from, copy.bytes);
        memory_claim(&call, &copy.op, "the target", any, copy.to, copy.bytes);
        stream_enqueue(&call, stream, &copy.op, sizeof copy);
    }
    return call_end(&call);
}

struct launch {
    struct op op;
    struct sum_spec spec;
    struct cuda_arrays arrays;
    struct cuda_operand pair[2];
};

static void report(uint64_t bad, unsigned long long *first_bad, int *any_bad)
{
    if (bad != SUM_IN_RANGE) {
        *first_bad = MIN(*first_bad, bad);
        *any_bad = 1;
    }
}

static void run_launch(struct op *op)
{
    const struct launch *launch = CONTAINER_OF(op, struct launch, op);
    const struct cuda_arrays *arrays = &launch->arrays;
    struct sum_spec spec = launch->spec;
    const struct cuda_operand *table = sum_is_pair(&spec) ? launch->pair : arrays->table;
    const void *operands[GPUSUM_MAX_OPERANDS];
    double weights[GPUSUM_MAX_OPERANDS];
    uint8_t types[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < spec.operands; i++) {
        operands[i] = table[i].array.data;
        weights[i] = table[i].weight;
        types[i] = table[i].array.type;
    }
    spec.weights = spec.weights ? weights : nullptr;
    spec.types = spec.types ? types : nullptr;
    uint64_t bad = cpu_sum(&spec, operands, arrays->out.data, arrays->count, CPU_STORE_CACHED);
    report(bad, arrays->first_bad, arrays->any_bad);
}

static void claim_array(const struct call *call, struct launch *launch, const char *what,
                        const struct array *array)
{
    memory_claim(call, &launch->op, what,
                 array->memory == IN_GPU_MEMORY ? MEMORY_DEVICE : MEMORY_PINNED | MEMORY_REGISTERED,
                 array->data, launch->arrays.count * type_size(array->type));
}

static void claim_arrays(const struct call *call, struct launch *launch)
{
    const struct sum_spec *spec = &launch->spec;
    const struct cuda_arrays *arrays = &launch->arrays;
    struct op *op = &launch->op;
    for (unsigned i = 0; i < spec->operands; i++)
        claim_array(call, launch, "an operand", &arrays->operands[i].array);
    claim_array(call, launch, "the result", &arrays->out);
    memory_claim(call, op, "first_bad", MEMORY_DEVICE, arrays->first_bad, sizeof(uint64_t));
    memory_claim(call, op, "any_bad", MEMORY_PINNED, arrays->any_bad, sizeof(int));
    if (!sum_is_pair(spec))
        memory_claim(call, op, "the table", MEMORY_DEVICE, arrays->table,
                     spec->operands * sizeof *arrays->table);
    REQUIRE(call,
            (uintptr_t)arrays->table % alignof(struct cuda_operand) == 0 &&
                (uintptr_t)arrays->first_bad % alignof(uint64_t) == 0,
            "the table or first_bad is not aligned");
}

cudaError_t cuda_sum_load(void)
{
    struct call call = call_begin(__func__);
    if (standin_gpu_is(call.device, "old") || standin_gpu_is(call.device, "no_code"))
        call.error = cudaErrorNoKernelImageForDevice;
    if (standin_gpu_is(call.device, "new"))
        call.error = cudaErrorUnsupportedPtxVersion;
    return call_end(&call);
}

static void enqueue_launch(const struct call *call, cudaStream_t stream, struct op *op, size_t size)
{
    static long launches;
    launches++;
    op->fails = launches == standin_setting("STANDIN_FAIL_AFTER", 0);
    op->hangs = launches == standin_setting("STANDIN_HANG_AFTER", 0);
    stream_enqueue(call, stream, op, size);
}

cudaError_t cuda_sum_launch(const struct sum_spec *spec, const struct cuda_arrays *arrays,
                            unsigned block_size, cudaStream_t stream)
{
    struct launch launch = {{.run = run_launch},
                            *spec,
                            *arrays,
                            {arrays->operands[0], arrays->operands[spec->operands - 1]}};
    struct call call = call_begin(__func__);
    gpusum_error err = {0};
    REQUIRE(&call, sum_check(spec, &err) == GPUSUM_OK, "%s", err.message);
    REQUIRE(&call, arrays->count > 0, "there are no elements");
    REQUIRE(&call, block_size >= 32 && block_size <= 1024 && block_size % 32 == 0,
            "a block of %u threads", block_size);
    claim_arrays(&call, &launch);
    enqueue_launch(&call, stream, &launch.op, sizeof launch);
    return call_end(&call);
}

struct pass_launch {
    struct op op;
    struct pass pass;
    unsigned long long *first_bad;
    int *any_bad;
};

static void run_pass(struct op *op)
{
    const struct pass_launch *launch = CONTAINER_OF(op, struct pass_launch, op);
    report(cpu_pass(&launch->pass, 0, pass_length(&launch->pass)), launch->first_bad,
           launch->any_bad);
}

cudaError_t cuda_pass_launch(const struct pass *pass, unsigned long long *first_bad, int *any_bad,
                             cudaStream_t stream)
{
    struct pass_launch launch = {{.run = run_pass}, *pass, first_bad, any_bad};
    struct op *op = &launch.op;
    struct call call = call_begin(__func__);
    const struct pass_span *end = pass->spans + pass->span_count;
    REQUIRE(&call, pass_length(pass) > 0, "there are no elements");
    for (const struct pass_span *span = pass->spans; span < end; span++) {
        size_t size = type_size(span->type);
        REQUIRE(&call, (uintptr_t)span->values % size == 0, "the values are not aligned");
        memory_claim(&call, op, "the values", MEMORY_DEVICE, span->values, span->count * size);
    }
    for (const struct pass_span *span = pass->spans; span < end; span++)
        memory_claim(&call, op, "the sums", MEMORY_DEVICE, pass->sums + span->first,
                     span->count * sizeof *pass->sums);
    memory_claim(&call, op, "first_bad", MEMORY_DEVICE, first_bad, sizeof *first_bad);
    memory_claim(&call, op, "any_bad", MEMORY_PINNED, any_bad, sizeof *any_bad);
    enqueue_launch(&call, stream, op, sizeof launch);
    return call_end(&call);
}
