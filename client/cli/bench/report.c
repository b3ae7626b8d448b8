#include "client/cli/bench/report.h"

#include <stdio.h>
#include <string.h>

#include "common/compare.h"
#include "common/error.h"
#include "common/units.h"
#include "common/util.h"
#include "protocol/names.h"

struct figures {
    nanos start, end, p50, p99;
    uint64_t sums;
    double sums_per_second, gigabytes_per_second;
};

static gpusum_status find_percentiles(const struct bench_client *clients, unsigned count,
                                      struct figures *figures, gpusum_error *err)
{
    nanos *times = calloc(count, sizeof clients->times.sample);
    if (!times)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    size_t kept = 0;
    for (unsigned i = 0; i < count; i++) {
        memcpy(times + kept, clients[i].times.sample, clients[i].times.kept * sizeof *times);
        kept += clients[i].times.kept;
    }
    qsort(times, kept, sizeof *times, compare_u64); /* no time is negative */
    figures->p50 = times[kept / 2];
    figures->p99 = times[kept * 99 / 100];
    free(times);
    return GPUSUM_OK;
}

static void find_rates(const struct bench_options *options, const struct bench_work *work,
                       const struct bench_client *clients, struct figures *figures)
{
    bool together = bench_has_processes(options); /* the clients share each sum */
    unsigned results = options->all_reduce ? options->clients : !options->push;
    figures->start = NEVER;
    for (unsigned i = 0; i < options->clients; i++) {
        figures->start = MIN(figures->start, clients[i].start);
        figures->end = MAX(figures->end, clients[i].end);
        figures->sums += together && i ? 0 : clients[i].sums;
    }
    bool one_at_a_time = (together || options->clients == 1) && work->depth == 1;
    figures->sums_per_second = one_at_a_time
                                   ? 1 / seconds(MAX(figures->p50, 1))
                                   : (double)figures->sums / seconds(figures->end - figures->start);
    double bytes = (double)work->size * (work->spec.operands + results);
    figures->gigabytes_per_second = figures->sums_per_second * bytes / 1e9;
}

static json_int_t device_bytes(const json_t *info, size_t device)
{
    const json_t *devices = json_object_get(info, "devices");
    return json_integer_value(json_object_get(json_array_get(devices, device), "bytes"));
}

/* [{"endpoint", "name", "bytes"}] for the devices that added anything, for any of their clients. */
static json_t *devices_used(const struct bench_observed *observed)
{
    json_t *used = json_array();
    for (size_t w = 0; w < json_array_size(observed->after); w++) {
        const json_t *before = json_array_get(observed->before, w);
        const json_t *after = json_array_get(observed->after, w);
        const json_t *devices = json_object_get(after, "devices");
        for (size_t d = 0; d < json_array_size(devices); d++) {
            json_int_t from = device_bytes(before, d), to = device_bytes(after, d);
            if (from < 0 || to <= from)
                continue;
            json_t *name = json_object_get(json_array_get(devices, d), "name");
            json_array_append_new(used, json_pack("{sO sO sI}", "endpoint",
                                                  json_object_get(after, "endpoint"), "name", name,
                                                  "bytes", to - from));
        }
    }
    return used;
}

static double microseconds(nanos time)
{
    return (double)time / (double)MICROSECOND;
}

/* "start" and "end" are on the monotonic clock, so that a script can tell what else ran then. */
static void print_json(const struct bench_options *options, const struct bench_work *work,
                       const struct figures *figures, const struct bench_observed *observed,
                       json_t *devices)
{
    /* clang-format off */
    json_t *row = json_pack(
        "{ss sI si sb si si si sb sb sb sb ss sI sI sf sf sf sf sf sf sf sO}",
        "dtype", type_name(work->spec.type),
        "size", (json_int_t)work->size,
        "operands", (int)options->operands,
        "mean", options->mean,
        "in_flight", (int)options->in_flight,
        "batch", (int)options->batch,
        "clients", (int)options->clients,
        "all_reduce", options->all_reduce,
        "push", options->push,
        "shared", options->shared,
        "local", options->local,
        "transport", observed->transport,
        "offset", (json_int_t)options->offset,
        "sums", (json_int_t)figures->sums,
        "gb_per_s", figures->gigabytes_per_second,
        "sums_per_s", figures->sums_per_second,
        "p50_us", microseconds(figures->p50),
        "p99_us", microseconds(figures->p99),
        "start", seconds(figures->start),
        "end", seconds(figures->end),
        "cpu_seconds", seconds(observed->cpu_time),
        "devices", devices);
    /* clang-format on */
    json_dumpf(row, stdout, JSON_REAL_PRECISION(14));
    json_decref(row);
}

static void print_devices(const json_t *devices, bool several_workers)
{
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *endpoint = "", *name = "?";
        json_int_t bytes = 0;
        json_unpack(json_array_get(devices, i), "{ss ss sI}", "endpoint", &endpoint, "name", &name,
                    "bytes", &bytes);
        cli_print_tame(stdout, "%s%s%s%s", i ? ", " : "", name, several_workers ? " at " : "",
                       several_workers ? endpoint : "");
        printf(" %.1fMiB", (double)bytes / (double)MIB);
    }
}

void bench_report_heading(const struct bench_options *options)
{
    if (!options->json)
        printf("%-4s %11s %8s %11s %11s %11s  %-13s  %s\n", "type", "size", "GB/s", "sums/s",
               "p50 us", "p99 us", "transport", "added by");
}

gpusum_status bench_report_row(const struct bench_options *options, const struct bench_work *work,
                               const struct bench_client *clients,
                               const struct bench_observed *observed, gpusum_error *err)
{
    struct figures figures = {0};
    gpusum_status status = find_percentiles(clients, options->clients, &figures, err);
    if (status)
        return status;
    find_rates(options, work, clients, &figures);

    json_t *devices = devices_used(observed);
    if (options->json) {
        print_json(options, work, &figures, observed, devices);
    } else {
        printf("%-4s %11s %8.2f %11.1f %11.1f %11.1f  %-13s  %s", type_name(work->spec.type),
               size_format(work->size).text, figures.gigabytes_per_second, figures.sums_per_second,
               microseconds(figures.p50), microseconds(figures.p99), observed->transport,
               options->local ? "this process" : "");
        print_devices(devices, json_array_size(observed->after) > 1);
    }
    json_decref(devices);
    putchar('\n');
    fflush(stdout);
    return GPUSUM_OK;
}
