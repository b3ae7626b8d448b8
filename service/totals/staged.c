#include "service/totals/staged.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "protocol/phrases.h"

/* The most elements in one pass: a tenth of a second for two cores. */
#define LONGEST_PASS ((uint64_t)64 << 20)

void staged_free(struct staged *staged, struct buffers *buffers)
{
    layout_free(&staged->layout);
    free(staged->matches);
    json_decref(staged->metadata);
    buffers_give_back(buffers, staged->buffer);
}

static int compare_with_name(const void *name, const void *tensor)
{
    return strcmp(name, (*(const gpusum_tensor **)tensor)->name);
}

/* Most pushes list their tensors as the first did. */
static const gpusum_tensor *find_tensor(const struct total *total, const char *name, size_t index)
{
    const struct layout *layout = &total->layout;
    if (!name || (index < layout->count && strcmp(name, layout->tensors[index].name) == 0))
        return &layout->tensors[index];
    const gpusum_tensor **found =
        bsearch(name, total->by_name, layout->count, sizeof(gpusum_tensor *), compare_with_name);
    return found ? *found : nullptr;
}

static struct phrase type_phrase(const gpusum_tensor *tensor)
{
    struct phrase phrase = {"bool"};
    if (tensor->form != GPUSUM_BOOL)
        snprintf(phrase.text, sizeof phrase.text, "%s%s",
                 tensor->form == GPUSUM_COMPLEX ? "complex " : "", type_name(tensor->type));
    return phrase;
}

static gpusum_status check_alike(const gpusum_tensor *tensor, const gpusum_tensor *wanted,
                                 gpusum_error *err)
{
    bool floats = type_kind(tensor->type) == TYPE_FLOAT && type_kind(wanted->type) == TYPE_FLOAT;
    if (tensor->form != wanted->form || (tensor->type != wanted->type && !floats))
        return FAIL(err, GPUSUM_INVALID, "%s has the type %s, but %s in the total",
                    name_phrase(tensor->name).text, type_phrase(tensor).text,
                    type_phrase(wanted).text);
    if (tensor->rank != wanted->rank ||
        memcmp(tensor->shape, wanted->shape, wanted->rank * sizeof *wanted->shape) != 0)
        return FAIL(err, GPUSUM_INVALID, "%s has the shape %s, but %s in the total",
                    name_phrase(tensor->name).text, shape_phrase(tensor->shape, tensor->rank).text,
                    shape_phrase(wanted->shape, wanted->rank).text);
    return GPUSUM_OK;
}

/* `seen` has a zeroed flag for each of the total's tensors. */
static gpusum_status match_each(struct staged *staged, const struct total *total, bool *seen,
                                gpusum_error *err)
{
    for (size_t i = 0; i < staged->layout.count; i++) {
        const gpusum_tensor *tensor = &staged->layout.tensors[i];
        const gpusum_tensor *wanted = find_tensor(total, tensor->name, i);
        if (!wanted)
            return FAIL(err, GPUSUM_INVALID, "%s is not in the total",
                        name_phrase(tensor->name).text);
        if (check_alike(tensor, wanted, err))
            return GPUSUM_INVALID;
        size_t match = staged->matches[i] = (uint32_t)(wanted - total->layout.tensors);
        if (seen[match])
            return FAIL(err, GPUSUM_INVALID, "%s is there twice", name_phrase(tensor->name).text);
        seen[match] = true;
    }
    for (size_t i = 0; i < total->layout.count; i++)
        if (!seen[i])
            return FAIL(err, GPUSUM_INVALID, "%s is missing, but is in the total",
                        name_phrase(total->layout.tensors[i].name).text);
    return GPUSUM_OK;
}

gpusum_status staged_match(struct staged *staged, const struct total *total, gpusum_error *err)
{
    bool named = staged->layout.tensors->name;
    if (named != (total->layout.tensors->name != nullptr))
        return FAIL(err, GPUSUM_INVALID, "the push has %s, but the total has %s",
                    named ? "named tensors" : "one array", named ? "one array" : "named tensors");
    size_t count = staged->layout.count;
    staged->matches = calloc(1, count * sizeof *staged->matches + total->layout.count);
    if (!staged->matches)
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    return match_each(staged, total, (bool *)&staged->matches[count], err);
}

/* A pass that is being filled, and is run whenever it is full. */
struct filling {
    const struct total *total;
    struct pass *pass;
    uint64_t length, first_bad;
};

static gpusum_status flush(struct filling *filling, gpusum_error *err)
{
    struct store *store = filling->total->sums->store;
    uint64_t bad = SUM_IN_RANGE;
    if (filling->length && store->ops->run(store, filling->pass, &bad, err))
        return GPUSUM_DEVICE;
    filling->first_bad = MIN(filling->first_bad, bad);
    filling->length = filling->pass->span_count = 0;
    return GPUSUM_OK;
}

static bool continues(const struct pass_span *last, const struct pass_span *next)
{
    return next->type == last->type && next->sum_type == last->sum_type &&
           next->first == last->first + last->count &&
           next->values == last->values + last->count * type_size(last->type);
}

static gpusum_status add_span(struct filling *filling, struct pass_span rest, gpusum_error *err)
{
    struct pass *pass = filling->pass;
    const struct total_commons *commons = filling->total->commons;
    while (rest.count) {
        if (filling->length == LONGEST_PASS || pass->span_count == PASS_SPANS) {
            if (flush(filling, err))
                return GPUSUM_DEVICE;
            commons->meanwhile(commons->context);
        }
        if (!pass->span_count || !continues(&pass->spans[pass->span_count - 1], &rest)) {
            pass->spans[pass->span_count] = rest;
            pass->spans[pass->span_count++].count = 0;
        }
        uint64_t some = MIN(rest.count, LONGEST_PASS - filling->length);
        pass->spans[pass->span_count - 1].count += some;
        filling->length += some;
        rest.values += some * type_size(rest.type);
        rest.first += some;
        rest.count -= some;
    }
    return GPUSUM_OK;
}

gpusum_status staged_run(const struct staged *staged, const struct total *total, struct pass *pass,
                         uint64_t *first_bad, gpusum_error *err)
{
    const struct layout *layout = &staged->layout;
    struct filling filling = {total, pass, .first_bad = SUM_IN_RANGE};
    pass->sums = (uint64_t *)total->sums->data;
    pass->span_count = 0;
    for (const uint32_t *index = layout->order; index < layout->order + layout->count; index++) {
        const gpusum_tensor *tensor = &layout->tensors[*index];
        uint32_t match = staged->matches[*index];
        const struct pass_span span = {staged->buffer->data + tensor->offset,
                                       total->tensors[match].first, layout_scalars(tensor),
                                       tensor->type,
                                       total_sum_type(total, total->layout.tensors[match].type)};
        if (model_rule_needs_sum(total->tensors[match].rule) && add_span(&filling, span, err))
            return GPUSUM_DEVICE;
    }
    gpusum_status status = flush(&filling, err);
    *first_bad = filling.first_bad;
    return status;
}
