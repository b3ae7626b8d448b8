#include "service/totals/total.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/units.h"
#include "protocol/phrases.h"
#include "protocol/wire.h"

struct total *total_new(struct total_commons *commons, const char *name, uint64_t id)
{
    struct total *total = malloc(sizeof *total);
    if (!total)
        return nullptr;
    *total = (struct total){.id = id, .commons = commons, .contributors.stats = commons->stats};
    snprintf(total->name, sizeof total->name, "%s", name);
    list_init(&total->transfers);
    receipts_init(&total->receipts, &commons->receipts);
    return total;
}

static size_t host_bytes(const struct layout *layout)
{
    return layout_footprint(layout) +
           layout->count * (sizeof(struct total_tensor) + sizeof(void *));
}

static void clear(struct total *total)
{
    buffers_give_back(&total->commons->buffers, total->sums);
    buffers_give_back(&total->commons->buffers, total->kept);
    total->commons->stats->host_bytes -= host_bytes(&total->layout);
    layout_free(&total->layout);
    free(total->tensors);
    free(total->by_name);
    total->sums = total->kept = nullptr;
    total->tensors = nullptr;
    total->by_name = nullptr;
    total->sum_count = total->kept_size = 0;
    total->bytes = total->tensor_count = 0;
    total->device = nullptr;
}

void total_free(struct total *total)
{
    clear(total);
    contributors_free(&total->contributors);
    receipts_free(&total->receipts);
    json_decref(total->metadata);
    free(total);
}

void total_clear_if_unused(struct total *total)
{
    if (!total->state.pushes && list_empty(&total->transfers))
        clear(total);
}

bool total_takes_text(const char *text)
{
    json_t *string = json_string(text);
    json_decref(string);
    return string;
}

bool total_takes_name(const char *text)
{
    char name[GPUSUM_MAX_NAME + 1] = "";
    return !wire_set_name(name, text, "", nullptr) && total_takes_text(name);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(const gpusum_tensor **)left)->name, (*(const gpusum_tensor **)right)->name);
}

static gpusum_status index_names(struct total *total, gpusum_error *err)
{
    const struct layout *layout = &total->layout;
    for (size_t i = 0; i < layout->count; i++)
        total->by_name[i] = &layout->tensors[i];
    qsort(total->by_name, layout->count, sizeof(gpusum_tensor *), compare_names);
    for (size_t i = 0; i < layout->count && total->by_name[i]->name; i++) {
        const char *name = total->by_name[i]->name;
        if (!total_takes_text(name))
            return FAIL(err, GPUSUM_INVALID, "the name of a tensor is not UTF-8");
        if (i && strcmp(name, total->by_name[i - 1]->name) == 0)
            return FAIL(err, GPUSUM_INVALID, "%s is there twice", name_phrase(name).text);
    }
    return GPUSUM_OK;
}

/* In the order in which they are listed, and not by width. So a push of other float types finds the
 * sums in the same places. */
static void place_tensors(struct total *total)
{
    const struct layout *layout = &total->layout;
    total->policy = (struct model_policy){0};
    for (size_t i = 0; i < layout->count && layout->tensors[i].name; i++)
        total->policy.is_model |= model_marked_by(layout->tensors[i].type);
    for (size_t i = 0; i < layout->count; i++) {
        const gpusum_tensor *tensor = &layout->tensors[i];
        enum model_rule rule =
            model_rule_for(&total->policy, tensor->type, tensor->form == GPUSUM_BOOL);
        bool summed = model_rule_needs_sum(rule);
        uint64_t *end = summed ? &total->sum_count : &total->kept_size;
        total->tensors[i] = (struct total_tensor){.rule = rule, .first = *end};
        *end += summed ? layout_scalars(tensor) : tensor->bytes;
    }
}

static gpusum_status take_buffers(struct total *total, size_t spare, gpusum_error *err)
{
    struct buffers *buffers = &total->commons->buffers;
    size_t sum_bytes = total->sum_count * sizeof(uint64_t), limit = buffers->stats->memory.limit;
    size_t needed = buffer_size(sum_bytes) + (total->kept_size ? buffer_size(total->kept_size) : 0);
    if (buffers->lasting + needed + spare > limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "it needs %zu bytes, and %zu must stay free for pushes and pulls, but other "
                    "totals take %zu of totals.memory, %s",
                    needed, spare, buffers->lasting, size_format(limit).text);
    struct store *store, *cpu;
    if (buffers_store(buffers, sum_bytes, &store, err) ||
        buffers_take(buffers, store, sum_bytes, true, &total->sums, err))
        return err->status;
    if (total->kept_size && (buffers_store(buffers, 0, &cpu, err) ||
                             buffers_take(buffers, cpu, total->kept_size, true, &total->kept, err)))
        return err->status;
    total->bytes = sum_bytes + total->kept_size;
    total->tensor_count = total->layout.count;
    total->device = store->site.device->counters->name;
    return GPUSUM_OK;
}

gpusum_status total_arrange(struct total *total, const struct layout *layout, size_t spare,
                            gpusum_error *err)
{
    if (layout_decode(&total->layout, layout->encoded, layout->encoded_size, err))
        return err->status;
    total->commons->stats->host_bytes += host_bytes(layout);
    total->tensors = calloc(layout->count, sizeof *total->tensors);
    total->by_name = calloc(layout->count, sizeof(gpusum_tensor *));
    gpusum_status status = total->tensors && total->by_name
                               ? index_names(total, err)
                               : FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    if (!status) {
        place_tensors(total);
        status = take_buffers(total, spare, err);
    }
    if (status)
        clear(total);
    return status;
}

gpusum_type total_sum_type(const struct total *total, gpusum_type type)
{
    if (total->state.weighted || type_kind(type) == TYPE_FLOAT)
        return GPUSUM_F64;
    return type_kind(type) == TYPE_SIGNED ? GPUSUM_I64 : GPUSUM_U64;
}

gpusum_status total_blame(const struct total *total, uint64_t sum, const char *fault,
                          gpusum_error *err)
{
    const struct total_tensor *place = total->tensors;
    const gpusum_tensor *tensor = total->layout.tensors;
    while (!model_rule_needs_sum(place->rule) || sum - place->first >= layout_scalars(tensor))
        place++, tensor++;
    uint64_t element = (sum - place->first) / (tensor->form == GPUSUM_COMPLEX ? 2 : 1);
    error_set(err, GPUSUM_RANGE, "%s %s",
              element_phrase(tensor->name, tensor->shape, tensor->rank, element).text, fault);
    err->element = element;
    return GPUSUM_RANGE;
}
