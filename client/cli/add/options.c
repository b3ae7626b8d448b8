#include "client/cli/add/options.h"

#include <string.h>

#include "client/cli/add/pattern.h"
#include "protocol/sum.h"

enum {
    OPTION_OUTPUT = 'o',
    OPTION_WEIGHTS = 0x100,
    OPTION_MEAN,
    OPTION_OUT_DTYPE,
    OPTION_OVERFLOW,
    OPTION_INTEGERS,
    OPTION_MISSING,
    OPTION_RENAME,
    OPTION_STACK,
    OPTION_DTYPE,
    OPTION_RAW,
    OPTION_VERIFY,
};

/* Cuts blanks, the brackets of a pasted list and a last comma from the ends of `text`. */
static char *trim_list(char *text)
{
    text += strspn(text, CLI_BLANKS "[(");
    size_t length = strlen(text);
    while (length > 0 && strchr(CLI_BLANKS "])", text[length - 1]))
        length--;
    text[length - (length > 0 && text[length - 1] == ',')] = '\0';
    return text;
}

/* Blanks separate weights only where no comma does, so "0,5 0,5" is refused, not read as four. */
static void parse_weights(const struct argp_state *state, struct add_options *options, char *text)
{
    if (options->request.weights)
        argp_error(state, "--weights is given twice; it takes one list, as in 0.25,0.75");
    options->request.weights = options->weights = calloc(strlen(text) + 1, sizeof(double));
    if (!options->weights) {
        argp_failure(state, EXIT_FAILURE, 0, "out of memory");
        return;
    }
    text = trim_list(text);
    bool commas = strchr(text, ',') != nullptr;
    while (text) {
        text += strspn(text, CLI_BLANKS);
        const char *item = strsep(&text, commas ? "," : CLI_BLANKS);
        if (!cli_parse_weight(item, &options->weights[options->weight_count++]))
            argp_error(state, "--weights takes finite numbers, as in 1,-0.5,1/3, not '%s'", item);
    }
}

static gpusum_overflow parse_overflow(const struct argp_state *state, const char *name)
{
    static const char *const names[] = {
        [GPUSUM_OVERFLOW_ERROR] = "error",
        [GPUSUM_OVERFLOW_WRAP] = "wrap",
        [GPUSUM_OVERFLOW_SATURATE] = "saturate",
    };
    for (gpusum_overflow mode = 0; mode < COUNT_OF(names); mode++)
        if (strcmp(name, names[mode]) == 0)
            return mode;
    argp_error(state, "--overflow takes error, wrap or saturate, not '%s'", name);
    return GPUSUM_OVERFLOW_ERROR;
}

static enum model_integers parse_integers(const struct argp_state *state, const char *name)
{
    if (strcmp(name, "sum") == 0)
        return MODEL_INTEGERS_SUM;
    if (strcmp(name, "keep") != 0)
        argp_error(state, "--integers takes keep or sum, not '%s'", name);
    return MODEL_INTEGERS_KEEP;
}

static bool parse_missing(const struct argp_state *state, const char *name)
{
    if (strcmp(name, "copy") != 0 && strcmp(name, "error") != 0)
        argp_error(state, "--missing takes error or copy, not '%s'", name);
    return strcmp(name, "copy") == 0;
}

static void parse_rename(const struct argp_state *state, struct renames *renames, const char *text)
{
    const size_t old_length = strcspn(text, "=");
    if (!text[old_length] || strcmp(text, "=") == 0) {
        argp_error(state, "--rename takes OLD=NEW, as in .gamma=.weight or module.=, not '%s'",
                   text);
        return;
    }
    const char *new_text = text + old_length + 1;
    if (renames->count == MAX_RENAMES || MAX(old_length, strlen(new_text)) > MAX_RENAME_TEXT) {
        argp_error(state, "--rename may be given %d times, with up to %d bytes on each side",
                   MAX_RENAMES, MAX_RENAME_TEXT);
        return;
    }
    struct rename *rename = &renames->items[renames->count++];
    snprintf(rename->old_text, sizeof rename->old_text, "%.*s", (int)old_length, text);
    snprintf(rename->new_text, sizeof rename->new_text, "%s", new_text);
}

/* Records which inputs come straight after OUT, before argp reorders argv. With `--output=OUT` none
 * do, since a shell expands no pattern there. */
static void note_followers(const struct argp_state *state, struct add_options *options)
{
    char **next = state->argv + state->next;
    options->after_output = next[-1] == options->request.out_path ? *next : nullptr;
    options->follower_count = 0;
    while (next[options->follower_count] && next[options->follower_count][0] != '-')
        options->follower_count++;
}

static void check_patterns(const struct argp_state *state, const struct add_options *options)
{
    const struct add_request *request = &options->request;
    const char *out = request->out_path;
    for (unsigned i = 0; i < request->count; i++)
        if (request->paths[i] == options->after_output &&
            pattern_gave_output(request, request->paths + i, options->follower_count))
            argp_error(state,
                       "%s would be overwritten, and seems to be the first file of a shell pattern "
                       "after -o; name an output, or if this one is meant, write --output=%s",
                       out, out);
    if (pattern_took_output(request))
        argp_error(state,
                   "the output %s is an input too, and a shell pattern seems to have taken it in; "
                   "remove it, or to add to it, give it as the first input",
                   out);
}

static void check(const struct argp_state *state, const struct add_options *options)
{
    const struct add_request *request = &options->request;
    if (request->count == 0)
        argp_error(state, "give at least one input");
    if (!request->out_path || !*request->out_path)
        argp_error(state, "name the output with -o OUT");
    check_patterns(state, options);
    if (request->declared.raw && !request->declared.type)
        argp_error(state, "--raw needs the type of the elements, from --dtype");
    if (request->weights && options->weight_count != request->count)
        argp_error(state, "%u files need %u weights, not %u; write them as in --weights 0.25,0.75",
                   request->count, request->count, options->weight_count);
    /* With --stack a weight counts once for each frame, and those are not known yet. */
    double divisor;
    gpusum_error err;
    if (request->mean && request->weights && !request->stack &&
        sum_weights(&divisor, request->weights, nullptr, request->count, &err))
        argp_error(state, "%s", err.message);
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct add_options *options = state->input;
    struct add_request *request = &options->request;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->worker;
        return 0;
    case OPTION_OUTPUT:
        request->out_path = cli_parse_output(state, arg);
        note_followers(state, options);
        return 0;
    case OPTION_WEIGHTS:
        parse_weights(state, options, arg);
        return 0;
    case OPTION_MEAN:
        request->mean = true;
        return 0;
    case OPTION_OUT_DTYPE:
        request->out_type = cli_parse_type(state, "--out-dtype", arg);
        return 0;
    case OPTION_OVERFLOW:
        request->overflow = parse_overflow(state, arg);
        return 0;
    case OPTION_INTEGERS:
        request->integers = parse_integers(state, arg);
        return 0;
    case OPTION_MISSING:
        request->copy_missing = parse_missing(state, arg);
        return 0;
    case OPTION_RENAME:
        parse_rename(state, &request->renames, arg);
        return 0;
    case OPTION_STACK:
        request->stack = true;
        return 0;
    case OPTION_DTYPE:
        request->declared.type = cli_parse_type(state, "--dtype", arg);
        return 0;
    case OPTION_RAW:
        request->declared.raw = true;
        return 0;
    case OPTION_VERIFY:
        request->verify = true;
        return 0;
    case ARGP_KEY_ARGS:
        request->paths = state->argv + state->next;
        request->count = (unsigned)(state->argc - state->next);
        return 0;
    case ARGP_KEY_END:
        check(state, options);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

void add_options_parse(struct add_options *options, int argc, char **argv)
{
    static const struct argp_option rows[] = {
        {"output", OPTION_OUTPUT, "OUT", 0, "Where the sum goes; may be an input, or - for stdout",
         0},
        {"weights", OPTION_WEIGHTS, "W,W,...", 0, "Multiply each input by its weight", 0},
        {"mean", OPTION_MEAN, nullptr, 0,
         "Divide by the sum of the weights, or the number of files or frames", 0},
        {"out-dtype", OPTION_OUT_DTYPE, "T", 0, "The type of the result, or of a model's floats",
         0},
        {"overflow", OPTION_OVERFLOW, "MODE", 0,
         "For an integer that does not fit: error (the default), wrap or saturate", 0},
        {"integers", OPTION_INTEGERS, "MODE", 0,
         "For a model's integer tensors: keep (the default) copies them, and sum adds them", 0},
        {"missing", OPTION_MISSING, "MODE", 0,
         "For a tensor that an input lacks or has in another shape: error (the default), or copy "
         "it from the first input",
         0},
        {"rename", OPTION_RENAME, "OLD=NEW", 0,
         "Match tensors as if their names had NEW in place of OLD; may be repeated", 0},
        {"stack", OPTION_STACK, nullptr, 0, "Sum over the first axis of each .npy file too", 0},
        {"dtype", OPTION_DTYPE, "T", 0, "The type of raw files, or bf16 for such .npy files", 0},
        {"raw", OPTION_RAW, nullptr, 0, "Read every input as raw, whatever it looks like", 0},
        {"verify", OPTION_VERIFY, nullptr, 0, "Check every element against a sum on this CPU", 0},
        {0},
    };
    static const struct argp argp = {
        .options = rows,
        .parser = parse_option,
        .args_doc = "A [B...] -o OUT",
        .doc = "Sum .npy, .safetensors or raw files, or the folders of models, element by element. "
               "The output appears whole or not at all. If no endpoint is named and nothing "
               "listens at the default one, this process does the sum itself.\vTypes:" TYPE_NAMES,
        .children = cli_worker_options,
    };
    *options = (struct add_options){0};
    if (argp_parse(&argp, argc, argv, 0, nullptr, options))
        exit(EXIT_FAILURE);
}

void add_options_free(struct add_options *options)
{
    free(options->weights);
}
