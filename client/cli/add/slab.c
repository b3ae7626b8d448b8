#include "client/cli/add/slab.h"

#include <string.h>

#include "client/cli/add/fault.h"
#include "common/error.h"
#include "kernels/cpu.h"
#include "kernels/simd.h"

size_t slab_room(const struct plan *plan, size_t index, size_t count)
{
    return plan_operands_of(plan, index) *
           roundup(count * type_size(plan->methods[index].widest), SLAB_ALIGNMENT);
}

static gpusum_type result_scalar(const struct slab *slab)
{
    return slab->plan->result.tensors[slab->tensor].dtype.scalar;
}

uint64_t slab_offset_of(const struct slab *slab, uint64_t index)
{
    return slab->offset + index * type_size(result_scalar(slab));
}

/* Tensors that also follow each other in the operand's file are read together. */
static gpusum_status read_operand(const struct slab *slab, unsigned number, unsigned char *to,
                                  gpusum_error *err)
{
    const struct operand *operand = &slab->plan->operands[number];
    const struct source *sources = slab->plan->sources[number];
    const gpusum_type type = sources[slab->tensor].type;
    const size_t size = type_size(type), out_size = type_size(result_scalar(slab));
    uint64_t at = slab->offset, end = slab_offset_of(slab, slab->count);
    uint64_t from = 0, pending = 0; /* the bytes of the operand that are to be read next */
    for (size_t i = slab->tensor; at < end; i++) {
        const struct tensor *tensor = &slab->plan->result.tensors[i];
        uint64_t start = sources[i].offset + (at - tensor->offset) / out_size * size;
        uint64_t bytes = MIN(end, tensor->offset + tensor_bytes(tensor)) - at;
        if (start != from + pending) {
            if (pending && operand_read(operand, to, from, pending, type, err))
                return GPUSUM_SYSTEM;
            to += pending;
            from = start;
            pending = 0;
        }
        pending += bytes / out_size * size;
        at += bytes;
    }
    return operand_read(operand, to, from, pending, type, err);
}

static bool is_nan(gpusum_type type, const unsigned char *scalar)
{
    return type_kind(type) == TYPE_FLOAT &&
           isnan(real_from_element(type, element_load(type, scalar, 0)));
}

/* The first scalar whose bits differ from the local sum's, NaN payloads aside; or the count. */
static size_t first_wrong(const struct slab *slab, gpusum_type type)
{
    const size_t size = type_size(type);
    const unsigned char *got = slab->out, *expected = slab->expected;
    if (memcmp(got, expected, slab->count * size) == 0)
        return slab->count;
    size_t i = 0;
    for (; i < slab->count; i++, got += size, expected += size)
        if (memcmp(got, expected, size) != 0 && !(is_nan(type, got) && is_nan(type, expected)))
            break;
    return i;
}

gpusum_status slab_sum(const struct slab *slab, const struct sum_spec *spec,
                       const void *const *operands, const struct backend *backend,
                       gpusum_error *err)
{
    /* The local sum comes first, because a worker can write to operands in shared memory. */
    uint64_t out_of_range =
        slab->expected ? cpu_sum(spec, operands, slab->expected, slab->count, CPU_STORE_CACHED)
                       : SUM_IN_RANGE;
    gpusum_status status = backend_sum(backend, spec, operands, slab->out, slab->count, err);
    if (status == GPUSUM_RANGE)
        return fault_out_of_range(slab->plan, spec, slab_offset_of(slab, err->element), err);
    if (status || !slab->expected)
        return status;
    uint64_t wrong =
        out_of_range != SUM_IN_RANGE ? out_of_range : first_wrong(slab, spec->out_type);
    if (wrong < slab->count)
        return FAIL(err, GPUSUM_PROTOCOL, "--verify: %s's %s differs from the local sum",
                    backend->name,
                    plan_element_phrase(slab->plan, slab_offset_of(slab, wrong)).text);
    return GPUSUM_OK;
}

/* Applies each tensor's rule to its part of the slab. */
static gpusum_status apply_rules(const struct slab *slab, const struct sum_spec *spec,
                                 const void *const *operands, gpusum_error *err)
{
    const struct plan *plan = slab->plan;
    struct model_part part = {.spec = spec, .operands = operands, .out = slab->out};
    for (size_t i = slab->tensor; part.start < slab->count; i++) {
        const struct tensor *tensor = &plan->result.tensors[i];
        uint64_t bytes_left =
            tensor->offset + tensor_bytes(tensor) - slab_offset_of(slab, part.start);
        part.count = MIN(bytes_left / type_size(spec->out_type), slab->count - part.start);
        struct model_fault fault;
        if (!model_apply(&plan->states[i], &part, &fault))
            return fault_in_model(plan, spec, slab_offset_of(slab, fault.index), &fault, err);
        part.start += part.count;
    }
    return GPUSUM_OK;
}

gpusum_status slab_compute(const struct slab *slab, const struct backend *backend,
                           gpusum_error *err)
{
    const struct plan *plan = slab->plan;
    const struct method *method = &plan->methods[slab->tensor];
    struct sum_spec spec = {
        .out_type = result_scalar(slab),
        .overflow = plan->request->overflow,
        .operands = plan_operands_of(plan, slab->tensor),
        .mean = plan->request->mean && !method->first_only,
        .weights = method->first_only ? nullptr : plan->request->weights,
    };
    const void *operands[GPUSUM_MAX_OPERANDS];
    uint8_t types[GPUSUM_MAX_OPERANDS];
    unsigned char *room = slab->room;
    for (unsigned i = 0; i < spec.operands; i++) {
        if (read_operand(slab, i, room, err))
            return GPUSUM_SYSTEM;
        operands[i] = room;
        types[i] = plan->sources[i][slab->tensor].type;
        room += roundup(slab->count * type_size(types[i]), SLAB_ALIGNMENT);
    }
    sum_set_types(&spec, types);
    gpusum_status status = model_rule_needs_sum(plan->states[slab->tensor].rule)
                               ? slab_sum(slab, &spec, operands, backend, err)
                               : GPUSUM_OK;
    return status ? status : apply_rules(slab, &spec, operands, err);
}
