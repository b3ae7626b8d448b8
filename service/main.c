/* gpu-sumd: its command line. */
#include <argp.h>
#include <stdlib.h>

#include "common/error.h"
#include "protocol/endpoint.h"
#include "service/config/memory_budget.h"
#include "service/observe/log.h"
#include "service/server.h"
#include "service/start_check.h"
#include "service/tune.h"

enum { EXIT_USAGE = 2, EXIT_WOULD_NOT_START = 3 };

enum action { SERVE, CHECK_CONFIG = 256, LIST_DEVICES, TUNE, OPTION_TRACE };

struct arguments {
    enum action action;
    struct config_origin origin;
    const char *trace;
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    struct strings *listen = &arguments->origin.listen;
    gpusum_error err;
    switch (key) {
    case 'c':
        arguments->origin.path = value;
        return 0;
    case 'l':
        if (endpoint_read(&(struct endpoint){0}, value, &err))
            argp_error(state, "--listen: %s", err.message);
        listen->items[listen->count++] = value;
        return 0;
    case OPTION_TRACE:
        arguments->trace = value;
        return 0;
    case CHECK_CONFIG:
    case LIST_DEVICES:
    case TUNE:
        if (arguments->action != SERVE)
            argp_error(state, "give only one of --check-config, --list-devices and --tune");
        arguments->action = key;
        return 0;
    case 'V':
        puts("gpu-sumd " GPUSUM_VERSION);
        exit(EXIT_SUCCESS);
    case ARGP_KEY_ARG:
        argp_error(state, "unexpected argument '%s'; a config file follows --config", value);
        return 0;
    case ARGP_KEY_END:
        if (arguments->trace && arguments->action != SERVE)
            argp_error(state, "--trace is for a worker that serves");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static void parse_arguments(struct arguments *arguments, int argc, char **argv)
{
    static const struct argp_option options[] = {
        {"config", 'c', "FILE", 0, "Read settings from FILE", 0},
        {"listen", 'l', "ENDPOINT", 0, "Listen here, not where the file says; may be repeated", 0},
        {"trace", OPTION_TRACE, "FILE", 0, "Write a timeline of the streams for Perfetto", 0},
        {"check-config", CHECK_CONFIG, nullptr, 0, "Check the settings and this host, and exit", 1},
        {"list-devices", LIST_DEVICES, nullptr, 0, "Show this host's devices, and exit", 1},
        {"tune", TUNE, nullptr, 0, "Find the fastest pipeline settings, and print a config", 1},
        {"version", 'V', nullptr, 0, "Show the version", -1},
        {0},
    };
    static const struct argp parser = {
        .options = options,
        .parser = parse_option,
        .doc = "Add arrays for gpu-sum's clients, on GPUs or the CPU.\v"
               "SIGHUP reloads the pipeline settings. SIGTERM finishes admitted work and exits.\n\n"
               "--check-config exits with 1 for a mistake in the settings, and with 3 if they are "
               "valid but a worker would not start on this host.",
    };
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&parser, argc, argv, 0, nullptr, arguments);
}

static int fail(const gpusum_error *err)
{
    fprintf(stderr, "gpu-sumd: %s\n", err->message);
    return EXIT_FAILURE;
}

static int check_host(const struct config *config)
{
    if (start_check(config, stderr)) {
        puts("The settings are valid, but a worker would not start on this host.");
        return EXIT_WOULD_NOT_START;
    }
    puts("The settings are valid.");
    return EXIT_SUCCESS;
}

static gpusum_status print_tuned(struct config *config, gpusum_error *err)
{
    struct engine_counters counters = {0};
    struct device_choice choice = {config->devices.items, config->devices.count,
                                   memory_budget().staging, &counters, nullptr};
    struct devices devices;
    if (devices_choose(&devices, &choice, &config->pipeline, err))
        return GPUSUM_DEVICE;
    if (*devices.note)
        log_warning("%s", devices.note);
    gpusum_status status = tune(&config->pipeline, &devices, err);
    if (!status)
        config_print(config, stdout);
    return status;
}

static int run_configured(const struct arguments *arguments, struct config *config)
{
    if (arguments->action == CHECK_CONFIG)
        return check_host(config);
    log_set_level(config->log_level);
    gpusum_error err;
    gpusum_status status = arguments->action == TUNE
                               ? print_tuned(config, &err)
                               : server_run(config, &arguments->origin, arguments->trace, &err);
    return status ? fail(&err) : EXIT_SUCCESS;
}

static int run(const struct arguments *arguments)
{
    gpusum_error err;
    if (arguments->action == LIST_DEVICES)
        return devices_list(stdout, &err) ? fail(&err) : EXIT_SUCCESS;
    struct config config;
    if (config_load(&config, arguments->origin.path, &arguments->origin.listen, &err))
        return fail(&err);
    int code = run_configured(arguments, &config);
    config_free(&config);
    return code;
}

int main(int argc, char **argv)
{
    struct arguments arguments = {.origin.listen.items = calloc(argc, sizeof(char *))};
    if (!arguments.origin.listen.items)
        return EXIT_FAILURE;
    parse_arguments(&arguments, argc, argv);

    int code = run(&arguments);
    if (code == EXIT_SUCCESS && (fflush(stdout) || ferror(stdout))) {
        perror("gpu-sumd: cannot write the output");
        code = EXIT_FAILURE;
    }
    free(arguments.origin.listen.items);
    return code;
}
