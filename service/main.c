/* gpu-sumd: its command line. */
#include <argp.h>
#include <stdlib.h>

#include "common/error.h"
#include "protocol/endpoint.h"
#include "service/server.h"
#include "service/tune.h"

enum { EXIT_USAGE = 2 };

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
        {"check-config", CHECK_CONFIG, NULL, 0, "Check the settings, and exit", 1},
        {"list-devices", LIST_DEVICES, NULL, 0, "Show this host's devices, and exit", 1},
        {"tune", TUNE, NULL, 0, "Find the fastest pipeline settings, and print a config", 1},
        {"version", 'V', NULL, 0, "Show the version", -1},
        {0},
    };
    static const struct argp parser = {
        .options = options,
        .parser = parse_option,
        .doc = "Add arrays for gpu-sum's clients, on GPUs or the CPU.\v"
               "SIGHUP reloads the pipeline settings. SIGTERM finishes admitted work and exits.",
    };
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&parser, argc, argv, 0, NULL, arguments);
}

static gpusum_status print_tuned(struct config *config, gpusum_error *err)
{
    struct stats stats = {0};
    struct devices devices;
    gpusum_status status = devices_choose(&devices, &config->devices, &stats, NULL, err);
    if (!status && !(status = tune(&config->pipeline, &devices, err)))
        config_print(config, stdout);
    return status;
}

static gpusum_status run_configured(const struct arguments *arguments, struct config *config,
                                    gpusum_error *err)
{
    if (arguments->action == CHECK_CONFIG) {
        puts("The settings are valid.");
        return GPUSUM_OK;
    }
    log_set_level(config->log_level);
    if (arguments->action == TUNE)
        return print_tuned(config, err);
    return server_run(config, &arguments->origin, arguments->trace, err);
}

static gpusum_status run(const struct arguments *arguments, gpusum_error *err)
{
    if (arguments->action == LIST_DEVICES)
        return devices_list(stdout, err);
    struct config config;
    gpusum_status status =
        config_load(&config, arguments->origin.path, &arguments->origin.listen, err);
    if (!status) {
        status = run_configured(arguments, &config, err);
        config_free(&config);
    }
    return status;
}

int main(int argc, char **argv)
{
    struct arguments arguments = {.origin.listen.items = calloc(argc, sizeof(char *))};
    if (!arguments.origin.listen.items)
        return EXIT_FAILURE;
    parse_arguments(&arguments, argc, argv);

    gpusum_error err;
    gpusum_status status = run(&arguments, &err);
    if (!status && (fflush(stdout) || ferror(stdout)))
        status = FAIL(&err, GPUSUM_SYSTEM, "cannot write the output: %m");
    if (status)
        fprintf(stderr, "gpu-sumd: %s\n", err.message);
    free(arguments.origin.listen.items);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
