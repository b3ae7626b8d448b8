#include "client/cli/cli.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "common/error.h"
#include "protocol/names.h"

enum { OPTION_ENDPOINT = 'e', OPTION_TIMEOUT = 0x1000, OPTION_KEY, OPTION_WORKER_KEY };

double cli_parse_seconds(const struct argp_state *state, const char *option, const char *text)
{
    char *end;
    double time = strtod(text, &end);
    if (*end || !isfinite(time) || time <= 0)
        argp_error(state, "%s takes a number of seconds above 0, not '%s'", option, text);
    return time;
}

bool cli_parse_weight(const char *text, double *weight)
{
    char *end;
    *weight = strtod(text, &end);
    if (end != text && *end == '/')
        *weight /= strtod(end + 1, &end);
    return end != text && end[strspn(end, CLI_BLANKS)] == '\0' && isfinite(*weight);
}

const char *cli_parse_output(const struct argp_state *state, const char *text)
{
    if (text[0] == '=' || (text[0] == '-' && text[1]))
        argp_error(state, "-o takes a file's name; if that really is '%s', write ./%s", text, text);
    return text;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): argp sets the signature. */
static error_t parse_worker_option(int key, char *arg, struct argp_state *state)
{
    struct cli_worker *worker = state->input;
    gpusum_error err;
    switch (key) {
    case OPTION_ENDPOINT:
        worker->list = arg;
        return 0;
    case OPTION_TIMEOUT:
        worker->options.timeout = cli_parse_seconds(state, "--timeout", arg);
        return 0;
    case OPTION_KEY:
        worker->options.key_file = arg;
        return 0;
    case OPTION_WORKER_KEY:
        worker->options.worker_key_file = arg;
        return 0;
    case ARGP_KEY_END:
        if (!worker->options.key_file != !worker->options.worker_key_file)
            argp_error(state, "--key and --worker-key go together");
        if (endpoints_read(&worker->endpoints, worker->list, &err))
            argp_error(state, "%s", err.message);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp_option worker_options[] = {
    {"endpoint", OPTION_ENDPOINT, "E[,E...]", 0,
     "The workers (default: $GPUSUM_ENDPOINT, or else " GPUSUM_DEFAULT_ENDPOINT ")", 0},
    {"timeout", OPTION_TIMEOUT, "SECONDS", 0, "Fail after this long with no progress (default: 10)",
     0},
    {"key", OPTION_KEY, "FILE", 0, "This client's secret key", 0},
    {"worker-key", OPTION_WORKER_KEY, "FILE", 0, "The workers' public key", 0},
    {0},
};

const struct argp_child cli_worker_options[] = {
    {.argp = &(const struct argp){.options = worker_options, .parser = parse_worker_option},
     .header = "Reaching a worker:"},
    {0},
};

bool cli_names_endpoint(const struct cli_worker *worker)
{
    const char *variable = secure_getenv("GPUSUM_ENDPOINT");
    return worker->list || (variable && *variable);
}

gpusum_status cli_connect(gpusum_client **client, const struct cli_worker *worker,
                          gpusum_error *err)
{
    gpusum_options options = worker->options;
    options.size = sizeof options;
    return gpusum_connect(client, worker->list, &options, err);
}

gpusum_type cli_parse_type(const struct argp_state *state, const char *option, const char *name)
{
    gpusum_type type;
    if (!type_parse(name, &type))
        argp_error(state, "%s takes one of" TYPE_NAMES ", not '%s'", option, name);
    return type;
}

void cli_print_tame(FILE *stream, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_tame(text);
    fputs(text, stream);
}

int cli_finish(gpusum_status status, const gpusum_error *err)
{
    if (status == GPUSUM_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "gpu-sum: %s\n", err->message);
    return EXIT_FAILURE;
}
