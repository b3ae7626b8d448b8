#include "service/observe/info.h"

#include "protocol/wire.h"

static json_t *gauge_json(const struct gauge *gauge)
{
    return json_pack("{sI sI}", "used", (json_int_t)gauge->used, "limit", (json_int_t)gauge->limit);
}

static json_t *devices_json(const struct devices *devices, const struct pipeline_config *config)
{
    json_t *list = json_array();
    for (unsigned i = 0; i <= devices->gpus; i++) {
        const struct device *device = &devices->items[i];
        json_t *item = json_object();
        json_object_set_new(item, "name", json_string(device->counters->name));
        json_object_set_new(item, "description", json_string(device->description));
        json_object_set_new(item, "listed", json_boolean(device->listed));
        json_object_set_new(item, "threads",
                            json_integer(pipeline_threads(devices, device, config)));
        json_object_set_new(item, "bytes", json_integer((json_int_t)device->counters->bytes));
        json_array_append_new(list, item);
    }
    return list;
}

static json_t *counts_json(const struct stats *stats, const struct labelled_counts *counts)
{
    json_t *object = json_object();
    for (unsigned i = 0; i < counts->count; i++)
        if (counts->name(i))
            json_object_set_new(object, counts->name(i),
                                json_integer((json_int_t)stats_count(stats, counts, i)));
    return object;
}

static json_t *totals_json(const struct totals_stats *totals, json_t *items)
{
    return json_pack("{so so so sI sI sI sI sI so*}", "memory", gauge_json(&totals->memory),
                     "count", gauge_json(&totals->count), "contributors",
                     gauge_json(&totals->contributors), "pushes", (json_int_t)totals->pushes,
                     "pulls", (json_int_t)totals->pulls, "transfers", (json_int_t)totals->transfers,
                     "waiting", (json_int_t)totals->waiting, "stalled", (json_int_t)totals->stalled,
                     "items", items);
}

char *info_text(const struct config *config, struct engine *engine, const struct stats *stats,
                json_t *totals, const char *transport)
{
    static const char *const states[] = {
        [WORKER_STARTING] = "starting",
        [WORKER_READY] = "ready",
        [WORKER_DRAINING] = "draining",
        [WORKER_FAILED] = "failed",
    };
    const struct devices *devices = &engine->devices;
    struct config settings = *config;
    settings.pipeline = engine_config(engine);
    json_t *info = json_object();
    json_object_set_new(info, "version", json_string(GPUSUM_VERSION));
    json_object_set_new(info, "state", json_string(states[atomic_load(&stats->state)]));
    json_object_set_new(info, "transport", json_string(transport));
    json_object_set_new(info, "note", *devices->note ? json_string(devices->note) : json_null());
    json_object_set_new(info, "devices", devices_json(devices, &settings.pipeline));
    json_object_set_new(info, "settings", config_to_json(&settings, false));
    json_object_set_new(info, "settings_text", config_to_json(&settings, true));
    json_object_set_new(info, "max_frame", json_integer(WIRE_MAX_FRAME));
    json_object_set_new(info, "memory", gauge_json(&stats->memory));
    json_object_set_new(info, "shared_memory", gauge_json(&stats->shared_memory));
    json_object_set_new(info, "gpu_memory", gauge_json(&stats->gpu_memory));
    json_object_set_new(info, "resident_memory", gauge_json(&stats->resident_memory));
    json_object_set_new(info, "connections", gauge_json(&stats->connections));
    json_object_set_new(info, "channels", gauge_json(&stats->channels));
    json_object_set_new(info, "groups",
                        json_pack("{sI sI sI}", "sums", (json_int_t)stats->group_sums,
                                  "waiting_parts", (json_int_t)stats->waiting_parts, "kept_bytes",
                                  (json_int_t)stats->group_memory.used));
    json_object_set_new(info, "totals", totals_json(&stats->totals, totals));
    json_object_set_new(info, "requests", counts_json(stats, &stats_by_status));
    json_object_set_new(info, "drops", counts_json(stats, &stats_by_reason));
    char *text = json_dumps(info, JSON_COMPACT);
    json_decref(info);
    return text;
}
