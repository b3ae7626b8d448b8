#include "service/totals/totals.h"

#include <search.h>
#include <stdlib.h>

#include <systemd/sd-daemon.h>

#include "common/compare.h"
#include "common/error.h"
#include "service/observe/log.h"

/* Loading and saving take as long as the disk does, which systemd is not to hold against them. */
static void ask_for_time(void *)
{
    sd_notify(0, "EXTEND_TIMEOUT_USEC=60000000");
}

static gpusum_status index_total(struct totals *totals, struct total *total, gpusum_error *err)
{
    if (!tsearch(total, &totals->by_name, compare_texts))
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    totals->commons.stats->count.used++;
    totals->commons.stats->lost += total->lost;
    return GPUSUM_OK;
}

gpusum_status totals_open(struct totals *totals, const struct config *config, struct engine *engine,
                          struct totals_stats *stats, gpusum_error *err)
{
    *totals = (struct totals){{stats, .receipts.stats = stats, .meanwhile = ask_for_time},
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&totals->list);
    list_init(&totals->commons.receipts.by_age);
    buffers_init(&totals->commons.buffers, config, engine, stats);
    stats->count.limit = config->totals.count;
    stats->contributors.limit = config->totals.contributors;
    folder_open(&totals->folder, config);
    if (folder_load(&totals->folder, &totals->commons, &totals->list, err))
        return err->status;
    LIST_EACH (struct total, total, &totals->list, link)
        if (index_total(totals, total, err))
            return err->status;
    if (stats->count.used > stats->lost)
        log_info("loaded %zu total(s) from %s", stats->count.used - stats->lost,
                 totals->folder.path);
    return GPUSUM_OK;
}

gpusum_status totals_take_over(struct totals *totals, gpusum_error *err)
{
    totals->taken_over = true;
    return folder_forget_saved(&totals->folder, &totals->list, err);
}

bool totals_save(struct totals *totals)
{
    size_t saved = 0, lost = 0;
    if (!totals->taken_over || totals->folder.fd < 0)
        return true;
    totals->commons.meanwhile = ask_for_time;
    LIST_EACH (struct total, total, &totals->list, link) {
        gpusum_error err;
        if (total->lost)
            continue;
        bool failed = folder_save(&totals->folder, total, &err);
        if (failed)
            log_error("%s", err.message);
        ++*(failed ? &lost : &saved);
    }
    if (saved)
        log_info("saved %zu total(s) in %s", saved, totals->folder.path);
    folder_close(&totals->folder); /* for the next worker */
    return !lost;
}

static void free_total(struct totals *totals, struct total *total)
{
    pthread_mutex_lock(&totals->lock);
    list_remove(&total->link);
    pthread_mutex_unlock(&totals->lock);
    tdelete(total, &totals->by_name, compare_texts);
    total_free(total);
}

void totals_close(struct totals *totals)
{
    if (!totals->commons.stats)
        return;
    LIST_EACH (struct total, total, &totals->list, link)
        free_total(totals, total);
    buffers_close(&totals->commons.buffers);
    folder_close(&totals->folder);
}

struct total *totals_find(const struct totals *totals, const char *name)
{
    struct total **found = tfind(name, &totals->by_name, compare_texts);
    return found ? *found : nullptr;
}

void totals_drop(struct totals *totals, struct total *total)
{
    totals->commons.stats->count.used--;
    totals->commons.stats->lost -= total->lost;
    folder_remove(&totals->folder, total->name);
    free_total(totals, total);
}

/* The names of lost totals give way to a new one. */
static gpusum_status make_room(struct totals *totals, gpusum_error *err)
{
    const struct gauge *count = &totals->commons.stats->count;
    LIST_EACH (struct total, total, &totals->list, link)
        if (count->used >= count->limit && total->lost)
            totals_drop(totals, total);
    if (count->used >= count->limit)
        return FAIL(err, GPUSUM_LIMIT, "the worker already has %zu totals (totals.count)",
                    (size_t)count->used);
    return GPUSUM_OK;
}

gpusum_status totals_create(struct totals *totals, const char *name, uint64_t id,
                            struct total **created, gpusum_error *err)
{
    if (!total_takes_text(name))
        return FAIL(err, GPUSUM_INVALID, "its name is not UTF-8");
    if (make_room(totals, err) || folder_add(&totals->folder, name, err))
        return err->status;
    struct total *total = total_new(&totals->commons, name, id);
    if (!total || index_total(totals, total, err)) {
        folder_remove(&totals->folder, name);
        free(total);
        return FAIL(err, GPUSUM_SYSTEM, "the worker is out of memory");
    }
    pthread_mutex_lock(&totals->lock);
    list_append(&totals->list, &total->link);
    pthread_mutex_unlock(&totals->lock);
    *created = total;
    return GPUSUM_OK;
}

size_t totals_largest_transfer(const struct totals *totals)
{
    size_t largest = 0;
    LIST_EACH (struct total, total, &totals->list, link)
        largest = MAX(largest, total_transfer_size(total, &total->layout));
    return largest;
}

json_t *totals_json(struct totals *totals)
{
    json_t *list = json_array();
    pthread_mutex_lock(&totals->lock);
    LIST_EACH (struct total, total, &totals->list, link)
        json_array_append_new(
            list, json_pack("{ss sb sI sf sI sI sI ss?}", "name", total->name, "lost", total->lost,
                            "pushes", (json_int_t)total->state.pushes, "weight",
                            (double)total->state.weight, "contributors",
                            (json_int_t)total->contributors.count, "tensors",
                            (json_int_t)total->tensor_count, "bytes", (json_int_t)total->bytes,
                            "device", (const char *)total->device));
    pthread_mutex_unlock(&totals->lock);
    return list;
}
