#include "client/cli/bench/options.h"

#include <string.h>

#include "common/units.h"
#include "common/util.h"
#include "protocol/names.h"

#define MAX_CLIENTS 1024
#define MAX_SECONDS 86400
constexpr size_t MAX_BYTES = 1024 * GIB; /* of all the arrays together */

enum {
    OPTION_SIZE = 0x100,
    OPTION_DTYPE,
    OPTION_OPERANDS,
    OPTION_MEAN,
    OPTION_IN_FLIGHT,
    OPTION_BATCH,
    OPTION_CLIENTS,
    OPTION_ALL_REDUCE,
    OPTION_PUSH,
    OPTION_SHARED,
    OPTION_OFFSET,
    OPTION_LANES,
    OPTION_CHUNK_SIZE,
    OPTION_LOCAL,
    OPTION_SECONDS,
    OPTION_JSON,
};

static const struct argp_option rows[] = {
    {.doc = "What to sum:"},
    {"size", OPTION_SIZE, "S[,S...]", 0, "Bytes of each operand (default: 4KiB,1MiB,64MiB)", 0},
    {"dtype", OPTION_DTYPE, "T[,T...]", 0, "Element types, or all (default: f32)", 0},
    {"operands", OPTION_OPERANDS, "N", 0, "Operands of each sum (default: 2)", 0},
    {"mean", OPTION_MEAN, nullptr, 0, "Take their mean", 0},
    {"shared", OPTION_SHARED, nullptr, 0, "Keep the arrays in blocks that the worker shares", 0},
    {"offset", OPTION_OFFSET, "BYTES", 0, "Start each array this far from an aligned address", 0},
    {.doc = "How to send it:"},
    {"in-flight", OPTION_IN_FLIGHT, "N", 0, "Sums that a client keeps under way (default: 1)", 0},
    {"batch", OPTION_BATCH, "N", 0, "Submit N sums or pushes at once, and time them as one", 0},
    {"clients", OPTION_CLIENTS, "N", 0, "Clients, each on its own thread (default: 1)", 0},
    {"all-reduce", OPTION_ALL_REDUCE, "N", 0, "N processes each bring an operand and get the sum",
     0},
    {"push", OPTION_PUSH, "N", 0, "N processes each push to one total, all at once", 0},
    {"lanes", OPTION_LANES, "N", 0, "Most connections of a client to each endpoint", 0},
    {"chunk-size", OPTION_CHUNK_SIZE, "BYTES", 0, "Most bytes of each operand in a message", 0},
    {"local", OPTION_LOCAL, nullptr, 0, "Send nothing: each client adds on its own thread", 0},
    {.doc = "The report:"},
    {"seconds", OPTION_SECONDS, "S", 0, "Time each row for at least this long (default: 1)", 0},
    {"json", OPTION_JSON, nullptr, 0, "Print a line of JSON for each row", 0},
    {0},
};

static unsigned parse_count(const struct argp_state *state, const char *option, const char *text,
                            unsigned least, unsigned most)
{
    char *end;
    long long count = strtoll(text, &end, 10);
    if (*end || count < least || count > most)
        argp_error(state, "%s takes a whole number from %u to %u, not '%s'", option, least, most,
                   text);
    return (unsigned)count;
}

static size_t parse_bytes(const struct argp_state *state, const char *option, const char *text,
                          size_t least)
{
    size_t bytes = 0;
    if (!size_parse(text, &bytes) || bytes < least || bytes > MAX_BYTES)
        argp_error(state, "%s takes a size such as 4096 or 16MiB, from %zu bytes to %s, not '%s'",
                   option, least, size_format(MAX_BYTES).text, text);
    return bytes;
}

static nanos parse_duration(const struct argp_state *state, const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value > 0 && value <= MAX_SECONDS))
        argp_error(state, "--seconds takes a number above 0 and up to %d, not '%s'", MAX_SECONDS,
                   text);
    return (nanos)(value * (double)SECOND);
}

/* The index for one more item of a list. */
static size_t next_index(const struct argp_state *state, const char *option, size_t *count)
{
    if (*count == BENCH_MAX_LIST)
        argp_error(state, "%s takes at most %d values", option, BENCH_MAX_LIST);
    return (*count)++;
}

static void add_sizes(const struct argp_state *state, char *list)
{
    struct bench_options *options = state->input;
    for (const char *item; (item = strsep(&list, ","));) {
        size_t size = parse_bytes(state, "--size", item, 1);
        options->sizes[next_index(state, "--size", &options->size_count)] = size;
        options->largest_size = MAX(options->largest_size, size);
    }
}

static void add_type(const struct argp_state *state, gpusum_type type)
{
    struct bench_options *options = state->input;
    options->types[next_index(state, "--dtype", &options->type_count)] = type;
}

static void add_types(const struct argp_state *state, char *list)
{
    if (strcmp(list, "all") == 0) {
        for (unsigned type = 1; type <= TYPE_COUNT; type++)
            add_type(state, (gpusum_type)type);
        return;
    }
    for (const char *item; (item = strsep(&list, ","));)
        add_type(state, cli_parse_type(state, "--dtype", item + strspn(item, " ")));
}

static void check_sizes(const struct argp_state *state, const struct bench_options *options)
{
    for (size_t t = 0; t < options->type_count; t++)
        for (size_t s = 0; s < options->size_count; s++)
            if (options->sizes[s] % type_size(options->types[t]))
                argp_error(state, "--size %zu is not a whole number of %s elements",
                           options->sizes[s], type_name(options->types[t]));
    size_t arrays = options->clients * bench_depth(options) * (options->operands + 1);
    if (bench_has_processes(options))
        arrays = 3 * options->operands + 1;
    if (options->largest_size > MAX_BYTES / arrays)
        argp_error(state, "%zu arrays of %s are more than the limit of %s", arrays,
                   size_format(options->largest_size).text, size_format(MAX_BYTES).text);
}

static void finish(const struct argp_state *state, struct bench_options *options)
{
    if (options->all_reduce &&
        (options->clients > 1 || options->batch || options->in_flight > 1 || options->local))
        argp_error(state, "--all-reduce takes none of --clients, --batch, --in-flight and --local");
    if (options->push && (options->all_reduce || options->clients > 1 || options->in_flight > 1 ||
                          options->local || options->mean))
        argp_error(state,
                   "--push takes none of --all-reduce, --clients, --in-flight, --local and --mean");
    for (size_t i = 0; options->push && i < options->type_count; i++)
        if (options->types[i] == GPUSUM_I64 || options->types[i] == GPUSUM_U64)
            argp_error(state, "--push takes no 64-bit integers, as their total would overflow");
    if (bench_has_processes(options))
        options->clients = options->operands;
    if (!options->size_count)
        add_sizes(state, (char[]){"4KiB,1MiB,64MiB"});
    if (!options->type_count)
        add_type(state, GPUSUM_F32);
    check_sizes(state, options);

    if (options->batch && options->in_flight > 1)
        argp_error(state, "--batch and --in-flight do not go together");
    if (options->local && (options->shared || options->in_flight > 1))
        argp_error(state, "--local uses no worker, so it takes neither --shared nor --in-flight");
    if (options->worker.options.chunk_size > GPUSUM_MAX_CHUNK_SIZE)
        argp_error(state, "--chunk-size is at most %s", size_format(GPUSUM_MAX_CHUNK_SIZE).text);
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct bench_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->worker;
        break;
    case OPTION_SIZE:
        add_sizes(state, arg);
        break;
    case OPTION_DTYPE:
        add_types(state, arg);
        break;
    case OPTION_OPERANDS:
        options->operands = parse_count(state, "--operands", arg, 2, GPUSUM_MAX_OPERANDS);
        break;
    case OPTION_MEAN:
        options->mean = true;
        break;
    case OPTION_IN_FLIGHT:
        options->in_flight = parse_count(state, "--in-flight", arg, 1, GPUSUM_MAX_JOBS);
        break;
    case OPTION_BATCH:
        options->batch = parse_count(state, "--batch", arg, 1, GPUSUM_MAX_JOBS);
        break;
    case OPTION_CLIENTS:
        options->clients = parse_count(state, "--clients", arg, 1, MAX_CLIENTS);
        break;
    case OPTION_ALL_REDUCE:
        options->all_reduce = true;
        options->operands = parse_count(state, "--all-reduce", arg, 2, GPUSUM_MAX_OPERANDS);
        break;
    case OPTION_PUSH:
        options->push = true;
        options->operands = parse_count(state, "--push", arg, 1, GPUSUM_MAX_OPERANDS);
        break;
    case OPTION_SHARED:
        options->shared = true;
        break;
    case OPTION_OFFSET:
        options->offset = parse_bytes(state, "--offset", arg, 0);
        break;
    case OPTION_LANES:
        options->worker.options.lanes = parse_count(state, "--lanes", arg, 1, GPUSUM_MAX_LANES);
        break;
    case OPTION_CHUNK_SIZE:
        options->worker.options.chunk_size = parse_bytes(state, "--chunk-size", arg, 1);
        break;
    case OPTION_LOCAL:
        options->local = true;
        break;
    case OPTION_SECONDS:
        options->duration = parse_duration(state, arg);
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    case ARGP_KEY_END:
        finish(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void bench_parse_options(int argc, char **argv, struct bench_options *options)
{
    static const struct argp argp = {
        .options = rows,
        .parser = parse_option,
        .doc = "Time sums of random arrays, and check their results.\v"
               "GB/s counts the bytes of the operands and of each result. It comes from the median "
               "time when one sum is under way at once, and otherwise from the whole run.",
        .children = cli_worker_options,
    };
    *options =
        (struct bench_options){.in_flight = 1, .clients = 1, .operands = 2, .duration = SECOND};
    if (argp_parse(&argp, argc, argv, 0, nullptr, options))
        exit(EXIT_FAILURE);
}
