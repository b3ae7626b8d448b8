#include "service/totals/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "service/totals/kept.h"

static gpusum_status convert(const struct total *total, gpusum_tensor *tensor, gpusum_type out_type,
                             gpusum_error *err)
{
    bool complex = tensor->form == GPUSUM_COMPLEX;
    /* .safetensors has only one complex type. */
    if (tensor->form == GPUSUM_BOOL || (complex && tensor->name) ||
        !model_may_convert(&total->policy, tensor->type))
        return GPUSUM_OK;
    if (type_kind(tensor->type) == TYPE_FLOAT &&
        (type_kind(out_type) != TYPE_FLOAT || (complex && type_size(out_type) < sizeof(float))))
        return FAIL(err, GPUSUM_INVALID, "it holds %s, which cannot be pulled as %s",
                    complex ? "complex numbers" : "floats", type_name(out_type));
    tensor->type = out_type;
    return GPUSUM_OK;
}

gpusum_status snapshot_layout(const struct total *total, gpusum_type out_type,
                              struct layout *layout, gpusum_error *err)
{
    size_t count = total->layout.count;
    gpusum_tensor *tensors = malloc(count * sizeof *tensors);
    char *metadata = json_dumps(total->metadata, JSON_COMPACT);
    gpusum_status status = GPUSUM_OK;
    if (!tensors || (total->metadata && !metadata))
        status = FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    for (size_t i = 0; !status && i < count; i++) {
        tensors[i] = total->layout.tensors[i];
        status = out_type ? convert(total, &tensors[i], out_type, err) : GPUSUM_OK;
    }
    if (!status)
        status = layout_make(layout, tensors, count, metadata, err);
    free(tensors);
    free(metadata);
    return status;
}

gpusum_status snapshot_plan(const struct total *total, gpusum_type out_type, bool mean,
                            struct staged *snapshot, size_t *size, gpusum_error *err)
{
    const struct total_state *state = &total->state;
    if (mean && sum_of_weights_is_zero(state->weight, state->weight_size, state->pushes))
        return FAIL(err, GPUSUM_INVALID, "the weights of a mean sum to zero");
    if (snapshot_layout(total, out_type, &snapshot->layout, err))
        return err->status;
    if (!(snapshot->matches = calloc(total->layout.count, sizeof *snapshot->matches)))
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    for (uint32_t i = 0; i < total->layout.count; i++)
        snapshot->matches[i] = i;
    snapshot->mean = mean;
    *size = snapshot->layout.bytes + snapshot->layout.encoded_size + total->contributors.size;
    return GPUSUM_OK;
}

gpusum_status snapshot_fill(const struct total *total, const struct staged *snapshot,
                            gpusum_error *err)
{
    struct pass round = {.kind = PASS_ROUND, .mean = snapshot->mean, .weight = total->state.weight};
    uint64_t bad;
    if (staged_run(snapshot, total, &round, &bad, err))
        return GPUSUM_DEVICE;
    if (bad != SUM_IN_RANGE)
        return total_blame(total, bad,
                           "does not fit the type of the result; pull it as a wider type", err);
    if (total->kept && kept_write(total, snapshot, &round, err))
        return err->status;

    const struct layout *layout = &snapshot->layout;
    struct store *store = snapshot->buffer->store;
    char *end = snapshot->buffer->data + layout->bytes;
    if (store->ops->put(store, end, layout->encoded, layout->encoded_size, err) ||
        store->ops->put(store, end + layout->encoded_size, total->contributors.names,
                        total->contributors.size, err))
        return GPUSUM_DEVICE;
    total->commons->stats->pulls++;
    return GPUSUM_OK;
}
