#include "service/totals/kept.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "kernels/cpu.h"
#include "protocol/phrases.h"

constexpr size_t EXCERPT_SIZE = 256 * KIB;

/* Some of a staged push, fetched from its device. Tensors of one width are neighbours, so all of a
 * model's counters come in one copy. */
struct excerpt {
    const struct total *total;
    const struct staged *push;
    uint64_t start, end;
    alignas(uint64_t) char bytes[EXCERPT_SIZE];
    char result[EXCERPT_SIZE];
};

static gpusum_status fetch(struct excerpt *excerpt, uint64_t offset, size_t size, char **bytes,
                           gpusum_error *err)
{
    const struct buffer *buffer = excerpt->push->buffer;
    if (offset < excerpt->start || offset + size > excerpt->end) {
        excerpt->start = offset;
        excerpt->end = MIN(offset + EXCERPT_SIZE, excerpt->push->layout.bytes);
        if (buffer->store->ops->get(buffer->store, excerpt->bytes, buffer->data + offset,
                                    excerpt->end - offset, err))
            return GPUSUM_DEVICE;
        excerpt->total->commons->meanwhile(excerpt->total->commons->context);
    }
    *bytes = excerpt->bytes + (offset - excerpt->start);
    return GPUSUM_OK;
}

/* Runs `like` on a counter alone. False if the element is bad. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the pass writes to both. */
static bool run_on_counter(const struct total *total, const struct pass *like, enum pass_kind kind,
                           gpusum_type type, char *value, uint64_t *sum)
{
    struct pass pass = *like;
    pass.kind = kind;
    pass.sums = sum;
    pass.span_count = 1;
    pass.spans[0] = (struct pass_span){value, 0, 1, type, total_sum_type(total, type)};
    return cpu_pass(&pass, 0, 1) == SUM_IN_RANGE;
}

/* A constant may be too large to add up, which is no fault until pushes differ. */
static gpusum_status count(const struct total *total, const gpusum_tensor *tensor,
                           const struct pass *fold, char *value, struct counter *counter,
                           gpusum_error *err)
{
    counter->overflows |=
        !run_on_counter(total, fold, PASS_CHECK, tensor->type, value, &counter->sum);
    run_on_counter(total, fold, PASS_FOLD, tensor->type, value, &counter->sum);
    if (counter->differs && counter->overflows)
        return FAIL(err, GPUSUM_RANGE, "%s differs between pushes, and is too large to be summed",
                    name_phrase(tensor->name).text);
    return GPUSUM_OK;
}

static gpusum_status check_tensor(struct excerpt *excerpt, size_t index, const struct pass *fold,
                                  struct kept_change *change, gpusum_error *err)
{
    const struct total *total = excerpt->total;
    const gpusum_tensor *tensor = &excerpt->push->layout.tensors[index];
    const struct total_tensor *place = &total->tensors[excerpt->push->matches[index]];
    const struct sum_spec spec = {tensor->type, tensor->type, GPUSUM_OVERFLOW_WRAP, .operands = 2};
    struct model_tensor judged = {.rule = place->rule, .count = layout_scalars(tensor)};
    char *pushed = nullptr;
    for (uint64_t at = 0; at < tensor->bytes; at += EXCERPT_SIZE) {
        size_t size = MIN(tensor->bytes - at, EXCERPT_SIZE);
        if (fetch(excerpt, tensor->offset + at, size, &pushed, err))
            return GPUSUM_DEVICE;
        const char *kept = fold->empty ? pushed : total->kept->data + place->first + at;
        const void *const operands[] = {kept, pushed};
        const struct model_part part = {.spec = &spec,
                                        .operands = operands,
                                        .out = excerpt->result,
                                        .count = size / type_size(tensor->type)};
        struct model_fault fault;
        if (!model_apply(&judged, &part, &fault))
            return FAIL(err, GPUSUM_INVALID,
                        "%s differs from that of earlier pushes, and %s are not summed",
                        name_phrase(tensor->name).text,
                        place->rule == MODEL_RULE_BOOLS ? "bools" : "a model's integers");
        change->replaces |= fold->empty || memcmp(excerpt->result, kept, size) != 0;
    }
    if (!total_has_counter(total, excerpt->push->matches[index]))
        return GPUSUM_OK;
    change->counter = place->counter;
    change->counter.differs |= judged.is_counter;
    change->replaces &= !change->counter.differs;
    return count(total, tensor, fold, pushed, &change->counter, err);
}

gpusum_status kept_check(const struct total *total, const struct staged *push,
                         const struct pass *fold, struct kept_change *changes, gpusum_error *err)
{
    struct excerpt *excerpt = malloc(sizeof *excerpt);
    if (!excerpt)
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    excerpt->total = total;
    excerpt->push = push;
    excerpt->start = excerpt->end = 0;
    gpusum_status status = GPUSUM_OK;
    for (size_t i = 0; !status && i < push->layout.count; i++) {
        uint32_t index = push->layout.order[i];
        if (!model_rule_needs_sum(total->tensors[push->matches[index]].rule))
            status = check_tensor(excerpt, index, fold, &changes[index], err);
    }
    free(excerpt);
    return status;
}

gpusum_status kept_apply(struct total *total, const struct staged *push,
                         const struct kept_change *changes, gpusum_error *err)
{
    struct store *store = push->buffer->store;
    for (size_t i = 0; i < push->layout.count; i++) {
        const gpusum_tensor *tensor = &push->layout.tensors[i];
        struct total_tensor *place = &total->tensors[push->matches[i]];
        place->counter = changes[i].counter;
        if (changes[i].replaces &&
            store->ops->get(store, total->kept->data + place->first,
                            push->buffer->data + tensor->offset, tensor->bytes, err))
            return GPUSUM_DEVICE;
    }
    return GPUSUM_OK;
}

gpusum_status kept_write(const struct total *total, const struct staged *snapshot,
                         const struct pass *round, gpusum_error *err)
{
    struct store *store = snapshot->buffer->store;
    for (size_t i = 0; i < snapshot->layout.count; i++) {
        const gpusum_tensor *tensor = &snapshot->layout.tensors[i];
        struct total_tensor place = total->tensors[snapshot->matches[i]];
        if (model_rule_needs_sum(place.rule))
            continue;
        uint64_t rounded;
        char *from = place.counter.differs ? (char *)&rounded : total->kept->data + place.first;
        if (place.counter.differs &&
            !run_on_counter(total, round, PASS_ROUND, tensor->type, from, &place.counter.sum))
            return FAIL(err, GPUSUM_RANGE, "the sum of %s overflows %s",
                        name_phrase(tensor->name).text, type_name(tensor->type));
        if (store->ops->put(store, snapshot->buffer->data + tensor->offset, from, tensor->bytes,
                            err))
            return GPUSUM_DEVICE;
    }
    return GPUSUM_OK;
}
