/* gpu-sum info: what each worker is, and how it is doing. */
#include "client/cli/info.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/util.h"

gpusum_status info_fetch(gpusum_client *client, json_t **info, gpusum_error *err)
{
    char *text;
    gpusum_status status = gpusum_info(client, &text, err);
    if (status)
        return status;
    *info = json_loads(text, 0, nullptr);
    free(text);
    return GPUSUM_OK;
}

/* `worker` has one endpoint. */
static gpusum_status append_info(const struct cli_worker *worker, json_t *infos, gpusum_error *err)
{
    gpusum_client *client = nullptr;
    json_t *info = nullptr;
    gpusum_status status = cli_connect(&client, worker, err);
    if (!status)
        status = info_fetch(client, &info, err);
    gpusum_close(client);
    if (status)
        return status;

    if (json_object_set_new(info, "endpoint", json_string(worker->list)) ||
        json_array_append(infos, info))
        status = FAIL(err, GPUSUM_PROTOCOL, "the info from %s is unreadable", worker->list);
    json_decref(info);
    return status;
}

gpusum_status info_collect(const struct cli_worker *worker, json_t **infos, gpusum_error *err)
{
    *infos = json_array();
    gpusum_status first = GPUSUM_OK;
    struct cli_worker one = {.options = worker->options};
    for (unsigned i = 0; i < worker->endpoints.count; i++) {
        gpusum_error other;
        one.list = worker->endpoints.items[i].name;
        if (!first)
            first = append_info(&one, *infos, err);
        else if (append_info(&one, *infos, &other))
            error_set(err, first, "%s; %s", err->message, other.message);
    }
    return first;
}

/* The values of a worker are outside text, which must not steer the terminal. */
static void print_value(const json_t *value)
{
    char *text = json_is_string(value)
                     ? strdup(json_string_value(value))
                     : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    if (text) {
        text_tame(text);
        fputs(text, stdout);
    }
    free(text);
}

static void print_name(const char *name, int width)
{
    cli_print_tame(stdout, "%-*.63s ", width, name);
}

static void print_heading(const char *name)
{
    fputs("\n  ", stdout);
    print_name(name, 16);
}

static void print_mebibytes(const json_t *bytes)
{
    printf("%.1fMiB", json_number_value(bytes) / (double)MIB);
}

/* A line such as "pipeline  streams 2, slot_size 4MiB". */
static void print_fields(const char *name, json_t *fields)
{
    print_heading(name);
    if (!json_is_object(fields)) {
        print_value(fields);
        return;
    }
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach(fields, key, value)
    {
        fputs(separator, stdout);
        print_name(key, 0);
        print_value(value);
        separator = ", ";
    }
}

static void print_device(const json_t *device)
{
    print_heading("device");
    print_value(json_object_get(device, "name"));
    fputs(" (", stdout);
    print_value(json_object_get(device, "description"));
    fputs("), ", stdout);
    if (json_is_true(json_object_get(device, "listed"))) {
        fputs("threads ", stdout);
        print_value(json_object_get(device, "threads"));
    } else {
        fputs("small chunks only", stdout);
    }
    fputs(", added ", stdout);
    print_mebibytes(json_object_get(device, "bytes"));
}

static void print_gauge(const json_t *owner, const char *key)
{
    const json_t *use = json_object_get(owner, key);
    void (*print)(const json_t *) = strstr(key, "memory") ? print_mebibytes : print_value;
    print(json_object_get(use, "used"));
    fputs(" of ", stdout);
    print(json_object_get(use, "limit"));
}

static void print_totals(const json_t *totals)
{
    static const char *const gauges[] = {"memory", "contributors"};
    static const char *const counts[] = {"pushes", "pulls", "transfers", "waiting", "stalled"};
    print_heading("totals");
    print_gauge(totals, "count");
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        printf(", %s ", gauges[i]);
        print_gauge(totals, gauges[i]);
    }
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        printf(", %s ", counts[i]);
        print_value(json_object_get(totals, counts[i]));
    }
}

static void print_info(const json_t *info)
{
    static const char *const plain[] = {"version", "state", "transport", "note"};
    static const char *const uses[] = {"memory", "shared_memory", "gpu_memory", "resident_memory",
                                       "connections"};

    print_value(json_object_get(info, "endpoint"));
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (json_is_string(json_object_get(info, plain[i])))
            print_fields(plain[i], json_object_get(info, plain[i]));

    const json_t *devices = json_object_get(info, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        print_device(json_array_get(devices, i));
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        print_heading(uses[i]);
        print_gauge(info, uses[i]);
    }
    print_totals(json_object_get(info, "totals"));
    print_fields("groups", json_object_get(info, "groups"));
    print_fields("requests", json_object_get(info, "requests"));
    print_fields("drops", json_object_get(info, "drops"));

    fputs("\nSettings in force", stdout);
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(info, "settings_text"), key, value)
        print_fields(key, value);
}

struct info_options {
    struct cli_worker worker;
    bool json;
};

enum { OPTION_JSON = 0x100 };

/* NOLINTNEXTLINE(readability-non-const-parameter): argp sets the signature. */
static error_t parse_option(int key, char *, struct argp_state *state)
{
    struct info_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->worker;
        return 0;
    case OPTION_JSON:
        options->json = true;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

int command_info(int argc, char **argv)
{
    static const struct argp_option rows[] = {
        {"json", OPTION_JSON, nullptr, 0, "Print a line of JSON for each worker", 0},
        {0},
    };
    static const struct argp argp = {
        .options = rows,
        .parser = parse_option,
        .doc = "Show each worker's devices, its use of its limits, and the settings in force.",
        .children = cli_worker_options,
    };
    struct info_options options = {0};
    if (argp_parse(&argp, argc, argv, 0, nullptr, &options))
        return EXIT_FAILURE;

    json_t *infos;
    gpusum_error err;
    gpusum_status status = info_collect(&options.worker, &infos, &err);
    for (size_t i = 0; i < json_array_size(infos); i++) {
        if (options.json) {
            json_dumpf(json_array_get(infos, i), stdout, 0);
        } else {
            fputs(i ? "\n" : "", stdout);
            print_info(json_array_get(infos, i));
        }
        putchar('\n');
    }
    json_decref(infos);
    return cli_finish(status, &err);
}
