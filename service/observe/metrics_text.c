/* Label values are the worker's own names, never a client's text, so none needs escaping. */
#include "service/observe/metrics_text.h"

#include <inttypes.h>

#include "common/util.h"

enum shape {
    BUILD,
    READY,
    BY_STATUS,
    BY_REASON,
    COUNT,     /* atomic_uint_fast64_t */
    SIZE,      /* atomic_size_t */
    SLOTS,     /* atomic_uint */
    HISTOGRAM, /* struct timing */
};

struct metric {
    const char *name, *type;
    enum shape shape;
    bool by_device;
    size_t offset; /* in struct device_counters if by_device, or else in struct stats */
    const char *help;
};

#define WORKER(field) false, offsetof(struct stats, field)
#define DEVICE(field) true, offsetof(struct device_counters, field)

static const struct metric metrics[] = {
    {"gpusum_build_info", "gauge", BUILD, false, 0, "1, with the version as a label."},
    {"gpusum_ready", "gauge", READY, WORKER(state), "1 while /readyz succeeds."},
    {"gpusum_requests_total", "counter", BY_STATUS, false, 0, "Requests answered."},
    {"gpusum_dropped_connections_total", "counter", BY_REASON, false, 0,
     "Connections that the worker closed or refused."},
    {"gpusum_device_bytes_total", "counter", COUNT, DEVICE(bytes),
     "Bytes of operands and results."},
    {"gpusum_queue_seconds", "histogram", HISTOGRAM, WORKER(engine.queued),
     "Time from admission until a request's first piece starts."},
    {"gpusum_staging_seconds", "histogram", HISTOGRAM, DEVICE(staging),
     "Time that a piece spends being copied to and from pinned buffers."},
    {"gpusum_device_seconds", "histogram", HISTOGRAM, DEVICE(running),
     "Time that a piece spends on the device."},
    {"gpusum_slots", "gauge", SLOTS, DEVICE(slots), "Pieces that the device can hold at once."},
    {"gpusum_busy_slots", "gauge", SLOTS, DEVICE(busy_slots), "Slots that hold a piece."},
    {"gpusum_memory_bytes", "gauge", SIZE, WORKER(memory.used),
     "Admitted requests and unread replies."},
    {"gpusum_memory_limit_bytes", "gauge", SIZE, WORKER(memory.limit), "limits.memory."},
    {"gpusum_shared_memory_bytes", "gauge", SIZE, WORKER(shared_memory.used),
     "Attached shared blocks."},
    {"gpusum_shared_memory_limit_bytes", "gauge", SIZE, WORKER(shared_memory.limit),
     "limits.shared_memory."},
    {"gpusum_gpu_memory_bytes", "gauge", SIZE, WORKER(gpu_memory.used),
     "GPU memory lent to clients as blocks."},
    {"gpusum_gpu_memory_limit_bytes", "gauge", SIZE, WORKER(gpu_memory.limit),
     "limits.gpu_memory."},
    {"gpusum_resident_memory_bytes", "gauge", SIZE, WORKER(resident_memory.used),
     "The worker's own resident memory."},
    {"gpusum_resident_memory_limit_bytes", "gauge", SIZE, WORKER(resident_memory.limit),
     "The resident memory past which connections are dropped."},
    {"gpusum_connections", "gauge", SIZE, WORKER(connections.used), "Open connections."},
    {"gpusum_connections_limit", "gauge", SIZE, WORKER(connections.limit), "limits.connections."},
    {"gpusum_channels", "gauge", SIZE, WORKER(channels.used), "Connections through shared memory."},
    {"gpusum_channels_limit", "gauge", SIZE, WORKER(channels.limit), "The most that there may be."},
    {"gpusum_group_sums_total", "counter", COUNT, WORKER(group_sums),
     "Chunks of all-reduces summed."},
    {"gpusum_group_waiting_parts", "gauge", SIZE, WORKER(waiting_parts),
     "Parts that wait for other ranks."},
    {"gpusum_group_memory_bytes", "gauge", SIZE, WORKER(group_memory.used),
     "Results kept for ranks that may have lost them."},
    {"gpusum_totals", "gauge", SIZE, WORKER(totals.count.used), "Totals, lost ones included."},
    {"gpusum_totals_limit", "gauge", SIZE, WORKER(totals.count.limit), "totals.count."},
    {"gpusum_totals_lost", "gauge", SIZE, WORKER(totals.lost),
     "Totals that ended with an earlier worker, and have not been dropped."},
    {"gpusum_totals_memory_bytes", "gauge", SIZE, WORKER(totals.memory.used),
     "Totals, pushes being staged, and snapshots."},
    {"gpusum_totals_memory_limit_bytes", "gauge", SIZE, WORKER(totals.memory.limit),
     "totals.memory."},
    {"gpusum_totals_contributors", "gauge", SIZE, WORKER(totals.contributors.used),
     "Contributors' names in all totals."},
    {"gpusum_totals_contributors_limit", "gauge", SIZE, WORKER(totals.contributors.limit),
     "totals.contributors."},
    {"gpusum_totals_pushes_total", "counter", COUNT, WORKER(totals.pushes), "Pushes counted."},
    {"gpusum_totals_pulls_total", "counter", COUNT, WORKER(totals.pulls), "Snapshots taken."},
    {"gpusum_totals_transfers", "gauge", SIZE, WORKER(totals.transfers),
     "Pushes and pulls that hold room."},
    {"gpusum_totals_waiting", "gauge", SIZE, WORKER(totals.waiting),
     "Requests that wait for room, or for pushes."},
    {"gpusum_totals_stalled_total", "counter", COUNT, WORKER(totals.stalled),
     "Pushes and pulls dropped because their clients fell silent."},
};

/* What one series is printed with. */
struct series {
    FILE *file;
    const char *name;
    const char *device; /* or NULL */
};

/* Prints a sample up to its value. `label` may be NULL. */
static void print_head(const struct series *series, const char *suffix, const char *label,
                       const char *value)
{
    fprintf(series->file, "%s%s", series->name, suffix);
    if (series->device)
        fprintf(series->file, "{device=\"%s\"", series->device);
    if (label)
        fprintf(series->file, "%c%s=\"%s\"", series->device ? ',' : '{', label, value);
    fputs(series->device || label ? "} " : " ", series->file);
}

static void print_sample(const struct series *series, const char *suffix, const char *label,
                         const char *value, uint64_t number)
{
    print_head(series, suffix, label, value);
    fprintf(series->file, "%" PRIu64 "\n", number);
}

/* The count is summed from the buckets, so the two agree while other threads add to them. */
static void print_histogram(const struct series *series, const struct timing *timing)
{
    uint64_t count = 0;
    for (unsigned i = 0; i <= TIMING_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i < TIMING_BUCKETS)
            snprintf(bound, sizeof bound, "%g", seconds(timing_bound(i)));
        count += timing->buckets[i];
        print_sample(series, "_bucket", "le", bound, count);
    }
    print_head(series, "_sum", nullptr, nullptr);
    fprintf(series->file, "%.9f\n", seconds(timing->total));
    print_sample(series, "_count", nullptr, nullptr, count);
}

static void print_labelled(const struct series *series, const struct stats *stats,
                           const struct labelled_counts *counts)
{
    for (unsigned i = 0; i < counts->count; i++)
        if (counts->name(i))
            print_sample(series, "", counts->label, counts->name(i), stats_count(stats, counts, i));
}

static void print_series(const struct series *series, enum shape shape, const void *field)
{
    switch (shape) {
    case BUILD:
        print_sample(series, "", "version", GPUSUM_VERSION, 1);
        break;
    case READY:
        print_sample(series, "", nullptr, nullptr,
                     *(const _Atomic enum worker_state *)field == WORKER_READY);
        break;
    case BY_STATUS:
    case BY_REASON:
        print_labelled(series, field, shape == BY_STATUS ? &stats_by_status : &stats_by_reason);
        break;
    case COUNT:
        print_sample(series, "", nullptr, nullptr, *(const atomic_uint_fast64_t *)field);
        break;
    case SIZE:
        print_sample(series, "", nullptr, nullptr, *(const atomic_size_t *)field);
        break;
    case SLOTS:
        print_sample(series, "", nullptr, nullptr, *(const atomic_uint *)field);
        break;
    case HISTOGRAM:
        print_histogram(series, field);
        break;
    }
}

void metrics_print(const struct stats *stats, FILE *file)
{
    for (const struct metric *m = metrics; m < metrics + COUNT_OF(metrics); m++) {
        fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", m->name, m->help, m->name, m->type);
        if (!m->by_device)
            print_series(&(struct series){file, m->name, nullptr}, m->shape,
                         (const char *)stats + m->offset);
        for (unsigned i = 0; m->by_device && i < stats->engine.device_count; i++)
            print_series(&(struct series){file, m->name, stats->engine.devices[i].name}, m->shape,
                         (const char *)&stats->engine.devices[i] + m->offset);
    }
}
