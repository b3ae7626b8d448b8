#include "client/cli/total/options.h"

#include <errno.h>
#include <string.h>

enum {
    OPTION_OUTPUT = 'o',
    OPTION_JSON = 0x100,
    OPTION_AS,
    OPTION_WEIGHT,
    OPTION_DTYPE,
    OPTION_RAW,
    OPTION_MEAN,
    OPTION_OUT_DTYPE,
    OPTION_WAIT,
    OPTION_DEADLINE,
};

static const char *const actions[] = {[TOTAL_CREATE] = "create",
                                      [TOTAL_DROP] = "drop",
                                      [TOTAL_LIST] = "list",
                                      [TOTAL_PUSH] = "push",
                                      [TOTAL_PULL] = "pull"};

/* An option's group is the action that takes it. */
static const struct argp_option rows[] = {
    {.doc = "For list:", .group = TOTAL_LIST},
    {"json", OPTION_JSON, nullptr, 0, "Print a line of JSON for each total", TOTAL_LIST},
    {.doc = "For push:", .group = TOTAL_PUSH},
    {"as", OPTION_AS, "WHO", 0, "Name the contributor, who can then push only once", TOTAL_PUSH},
    {"weight", OPTION_WEIGHT, "W", 0, "Multiply the file by this (default: 1)", TOTAL_PUSH},
    {"dtype", OPTION_DTYPE, "T", 0, "The type of a raw file, or bf16 for such a .npy file",
     TOTAL_PUSH},
    {"raw", OPTION_RAW, nullptr, 0, "Read the file as raw, whatever it looks like", TOTAL_PUSH},
    {.doc = "For pull:", .group = TOTAL_PULL},
    {"output", OPTION_OUTPUT, "OUT", 0, "Where the sum goes; - for stdout", TOTAL_PULL},
    {"mean", OPTION_MEAN, nullptr, 0, "Divide by the sum of the weights", TOTAL_PULL},
    {"out-dtype", OPTION_OUT_DTYPE, "T", 0, "The type of the result, or of a model's floats",
     TOTAL_PULL},
    {"wait", OPTION_WAIT, "N", 0, "Wait until the total has N pushes", TOTAL_PULL},
    {"deadline", OPTION_DEADLINE, "SECONDS", 0, "Fail if they have not come by then", TOTAL_PULL},
    {0},
};

static uint64_t parse_wait(const struct argp_state *state, const char *text)
{
    char *end;
    errno = 0;
    long long count = strtoll(text, &end, 10);
    if (end == text || *end || errno || count < 0)
        argp_error(state, "--wait takes a whole number of pushes, not '%s'", text);
    return (uint64_t)count;
}

static void take_argument(const struct argp_state *state, struct total_options *options,
                          const char *text)
{
    if (state->arg_num == 0) {
        while (options->action < COUNT_OF(actions) && strcmp(text, actions[options->action]) != 0)
            options->action++;
        if (options->action == COUNT_OF(actions))
            argp_error(state, "the action is create, drop, list, push or pull, not '%s'", text);
    } else if (state->arg_num == 1 && options->action != TOTAL_LIST) {
        options->name = text;
    } else if (state->arg_num == 2 && options->action == TOTAL_PUSH) {
        options->path = text;
    } else {
        argp_error(state, "'%s' is one argument too many%s", text,
                   options->action == TOTAL_PUSH ? "; a push is one file or folder" : "");
    }
}

static void check(const struct argp_state *state, const struct total_options *options)
{
    const char *action = actions[options->action];
    if (!state->arg_num)
        argp_error(state, "name an action: create, drop, list, push or pull");
    for (unsigned i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].name && options->given >> i & 1 && rows[i].group != (int)options->action)
            argp_error(state, "--%s is for %s, not for %s", rows[i].name, actions[rows[i].group],
                       action);
    if (!options->name && options->action != TOTAL_LIST)
        argp_error(state, "%s needs the name of a total", action);
    if (options->action == TOTAL_PUSH && !options->path)
        argp_error(state, "push needs the name of a total, and then a file or a model's folder");
    if (options->declared.raw && !options->declared.type)
        argp_error(state, "--raw needs the type of the elements, from --dtype");
    if (options->action == TOTAL_PULL && (!options->out_path || !*options->out_path))
        argp_error(state, "name the output with -o OUT");
    if (options->pull.deadline > 0 && !options->pull.wait)
        argp_error(state, "--deadline is for the pushes that --wait waits for");
}

/* NOLINTNEXTLINE(readability-non-const-parameter): argp sets the signature. */
static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct total_options *options = state->input;
    for (unsigned i = 0; i < COUNT_OF(rows); i++)
        options->given |= (unsigned)(rows[i].key == key) << i;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->worker;
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    case OPTION_AS:
        options->who = arg;
        break;
    case OPTION_WEIGHT:
        if (!cli_parse_weight(arg, &options->weight))
            argp_error(state, "--weight takes a finite number, as in 0.5 or 1/3, not '%s'", arg);
        break;
    case OPTION_DTYPE:
        options->declared.type = cli_parse_type(state, "--dtype", arg);
        break;
    case OPTION_RAW:
        options->declared.raw = true;
        break;
    case OPTION_OUTPUT:
        options->out_path = cli_parse_output(state, arg);
        break;
    case OPTION_MEAN:
        options->pull.mean = true;
        break;
    case OPTION_OUT_DTYPE:
        options->pull.out_type = cli_parse_type(state, "--out-dtype", arg);
        break;
    case OPTION_WAIT:
        options->pull.wait = parse_wait(state, arg);
        break;
    case OPTION_DEADLINE:
        options->pull.deadline = cli_parse_seconds(state, "--deadline", arg);
        break;
    case ARGP_KEY_ARG:
        take_argument(state, options, arg);
        break;
    case ARGP_KEY_END:
        check(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void total_options_parse(struct total_options *options, int argc, char **argv)
{
    static const struct argp argp = {
        .options = rows,
        .parser = parse_option,
        .args_doc = "create NAME\npush NAME FILE\npull NAME -o OUT\ndrop NAME\nlist",
        .doc = "Keep a running total on a worker. Any number of processes push .npy, .safetensors "
               "or raw files, or the folders of models, to it. Each push counts wholly and once, "
               "or not at all.\v"
               "Types:" TYPE_NAMES,
        .children = cli_worker_options,
    };
    *options = (struct total_options){.weight = 1};
    if (argp_parse(&argp, argc, argv, 0, nullptr, options))
        exit(EXIT_FAILURE);
}
