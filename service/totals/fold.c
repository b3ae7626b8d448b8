/* A push is first checked, by a pass that writes nothing, and only then folded in. */
#include "service/totals/fold.h"

#include <stdlib.h>

#include "common/error.h"
#include "kernels/rules.h"
#include "service/totals/kept.h"

gpusum_status fold_check_contributor(const struct total *total, const struct staged *push,
                                     gpusum_error *err)
{
    const struct gauge *names = &total->commons->stats->contributors;
    if (!isfinite(total->state.weight_size + fabs(push->weight)))
        return FAIL(err, GPUSUM_INVALID,
                    "the weight must be finite, as must the sum of all weights");
    if (!push->who[0])
        return GPUSUM_OK;
    if (!total_takes_text(push->who))
        return FAIL(err, GPUSUM_INVALID, "the name of the contributor is not UTF-8");
    if (contributors_have(&total->contributors, push->who))
        return FAIL(err, GPUSUM_DUPLICATE, "'%s' has already pushed", push->who);
    if (names->used >= names->limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "the worker's totals have %zu named contributors (totals.contributors)",
                    (size_t)names->used);
    return GPUSUM_OK;
}

gpusum_status fold_read_metadata(struct staged *push, gpusum_error *err)
{
    if (!push->layout.metadata)
        return GPUSUM_OK;
    push->metadata = json_loads(push->layout.metadata, 0, nullptr);
    bool good = json_is_object(push->metadata);
    const char *key;
    json_t *value;
    json_object_foreach(push->metadata, key, value) good &= json_is_string(value);
    return good ? GPUSUM_OK
                : FAIL(err, GPUSUM_INVALID, "the metadata is not a JSON object of strings");
}

/* The widest of the types that a push adds. They are all floats, or all integers. */
static gpusum_type widest_type(const struct total *total, const struct staged *push)
{
    for (size_t i = 0; i < push->layout.count; i++) {
        uint32_t index = push->layout.order[i];
        if (model_rule_needs_sum(total->tensors[push->matches[index]].rule))
            return push->layout.tensors[index].type;
    }
    return GPUSUM_U8;
}

/* No value of that type or a narrower one is larger. */
static double largest_value(gpusum_type type)
{
    if (type_kind(type) != TYPE_FLOAT)
        return ldexp(1, 8 * (int)type_size(type));
    return type == GPUSUM_F64 ? DBL_MAX : FLT_MAX;
}

static gpusum_status blame(const struct total *total, const struct pass *fold, gpusum_type widest,
                           uint64_t bad, gpusum_error *err)
{
    const char *fault = "is NaN or infinite, or would make the total so";
    if (type_kind(widest) != TYPE_FLOAT)
        fault = fold->weighted ? "is beyond the 2^53 that weights keep exact, or its sum is"
                               : "would take its sum beyond 64 bits";
    else if (total->state.has_masks)
        fault = "is NaN, or would make the total infinite, or is infinite in some pushes only";
    return total_blame(total, bad, fault, err);
}

/* Sets `fold->masks` if the first push of a model has any. `bound` is the total's with this push.
 *
 * Reading the sums is most of a check's cost. But while they cannot be near their limit, only a
 * value that is bad by itself can spoil one, and a narrow integer never is. */
static gpusum_status check_sums(const struct total *total, const struct staged *push,
                                struct pass *fold, double bound, gpusum_error *err)
{
    gpusum_type widest = widest_type(total, push);
    bool floats = type_kind(widest) == TYPE_FLOAT;
    bool far_from_limit = bound < (floats ? DBL_MAX / 2 : (double)REAL_EXACT);
    if (far_from_limit && !floats && type_size(widest) < sizeof(uint64_t))
        return GPUSUM_OK;
    struct pass check = *fold;
    check.kind = PASS_CHECK;
    check.empty |= far_from_limit && !fold->masks;
    uint64_t bad;
    if (staged_run(push, total, &check, &bad, err))
        return GPUSUM_DEVICE;
    if (bad != SUM_IN_RANGE && fold->empty && total->policy.is_model) {
        fold->masks = check.masks = true;
        if (staged_run(push, total, &check, &bad, err))
            return GPUSUM_DEVICE;
    }
    return bad == SUM_IN_RANGE ? GPUSUM_OK : blame(total, fold, widest, bad, err);
}

/* A model keeps the types of its first push, and an array takes one that holds those of all. */
static gpusum_type type_after(const struct total *total, const struct staged *push, size_t index)
{
    const gpusum_tensor *before = &total->layout.tensors[push->matches[index]];
    gpusum_type pushed = push->layout.tensors[index].type;
    if (!total->state.pushes)
        return pushed;
    return before->name ? before->type
                        : type_promote(type_set_of(before->type) | type_set_of(pushed));
}

/* A push must not leave a total that there is no room to pull. */
static gpusum_status check_room(const struct total *total, const struct staged *push,
                                gpusum_error *err)
{
    struct layout after = {.encoded_size =
                               MAX(total->layout.encoded_size, push->layout.encoded_size)};
    for (size_t i = 0; i < push->layout.count; i++)
        after.bytes +=
            layout_scalars(&push->layout.tensors[i]) * type_size(type_after(total, push, i));
    const struct buffers *buffers = &total->commons->buffers;
    if (buffers->lasting + total_transfer_size(total, &after) > buffers->stats->memory.limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "with this push, totals.memory would have no room for a pull");
    return GPUSUM_OK;
}

static void update_types(struct total *total, const struct staged *push)
{
    total->layout.bytes = 0;
    for (size_t i = 0; i < push->layout.count; i++) {
        gpusum_tensor *tensor = &total->layout.tensors[push->matches[i]];
        tensor->type = type_after(total, push, i);
        layout_measure(tensor);
        total->layout.bytes += tensor->bytes;
    }
}

static void note_push(struct total *total, const struct staged *push, const struct pass *fold,
                      double bound)
{
    struct total_state *state = &total->state;
    update_types(total, push);
    /* Out of memory, this leaves the metadata as it was. That is not worth losing a push for. */
    if (state->pushes)
        metadata_merge(&total->metadata, push->metadata, &total->dropped);
    else
        total->metadata = json_incref(push->metadata);
    state->weight = state->weight + push->weight;
    state->weight_size += fabs(push->weight);
    state->bound = bound;
    state->weighted = fold->weighted;
    state->has_masks = fold->masks;
    state->pushes++;
    total->commons->stats->pushes++;
}

/* `changes` is NULL if no tensor is kept. */
static gpusum_status check_and_fold(struct total *total, const struct staged *push,
                                    struct kept_change *changes, gpusum_error *err)
{
    const struct total_state *state = &total->state;
    struct pass fold = {.kind = PASS_FOLD,
                        .empty = !state->pushes,
                        .weighted = state->weighted || push->weight != 1,
                        .masks = state->has_masks,
                        .weight = push->weight};
    double bound = state->bound + fabs(push->weight) * largest_value(widest_type(total, push));
    if (fold_check_contributor(total, push, err) || check_room(total, push, err) ||
        (changes && kept_check(total, push, &fold, changes, err)) ||
        check_sums(total, push, &fold, bound, err))
        return err->status;
    if (push->who[0] && !contributors_add(&total->contributors, push->who))
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    if (staged_run(push, total, &fold, &(uint64_t){0}, err) ||
        (changes && kept_apply(total, push, changes, err)))
        return GPUSUM_DEVICE;
    note_push(total, push, &fold, bound);
    return GPUSUM_OK;
}

gpusum_status fold_push(struct total *total, const struct staged *push, gpusum_error *err)
{
    struct kept_change *changes = nullptr;
    if (total->kept && !(changes = calloc(push->layout.count, sizeof *changes)))
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    gpusum_status status = check_and_fold(total, push, changes, err);
    free(changes);
    return status;
}
