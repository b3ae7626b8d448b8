/* gpu-sum: finds the subcommand and runs it. */
#include <stdio.h>
#include <string.h>

#include "client/cli/cli.h"
#include "common/descriptors.h"
#include "common/error.h"
#include "common/util.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"add", command_add, "Sum .npy, .safetensors or raw files"},
    {"total", command_total, "Push files to a running total, and pull it"},
    {"info", command_info, "Show the devices, limits and settings of workers"},
    {"bench", command_bench, "Time sums, and check their results"},
    {"keygen", command_keygen, "Make a key pair for CURVE"},
};

/* A subcommand with its own arguments, from its name on. */
struct invocation {
    const struct command *command;
    int argc;
    char **argv;
};

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    return nullptr;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): argp sets the signature. */
static error_t parse_argument(int key, char *arg, struct argp_state *state)
{
    struct invocation *invocation = state->input;
    switch (key) {
    case ARGP_KEY_ARG:
        invocation->command = find_command(arg);
        if (!invocation->command)
            argp_error(state, "there is no command '%s'", arg);
        invocation->argc = state->argc - state->next + 1;
        invocation->argv = state->argv + state->next - 1;
        state->next = state->argc;
        return 0;
    case ARGP_KEY_NO_ARGS:
        argp_state_help(state, stderr, ARGP_HELP_STD_HELP & ~ARGP_HELP_EXIT_OK);
        exit(EXIT_USAGE);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static struct invocation parse_arguments(int argc, char **argv)
{
    /* --help lists the commands as options that are only documentation. */
    struct argp_option rows[COUNT_OF(commands) + 3] = {{.doc = "Commands:"}};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        rows[i + 1] = (struct argp_option){.name = commands[i].name,
                                           .flags = OPTION_DOC | OPTION_NO_USAGE,
                                           .doc = commands[i].summary};
    rows[COUNT_OF(commands) + 1] = (struct argp_option){.doc = "Options:", .group = -1};
    struct argp argp = {
        .options = rows,
        .parser = parse_argument,
        .args_doc = "COMMAND [ARGUMENT...]",
        .doc = "Add arrays on gpu-sum workers.\v`gpu-sum COMMAND --help' describes a command.",
    };
    argp_program_version = "gpu-sum " GPUSUM_VERSION;
    argp_err_exit_status = EXIT_USAGE;
    struct invocation invocation = {0};
    if (argp_parse(&argp, argc, argv, ARGP_IN_ORDER, nullptr, &invocation) || !invocation.command)
        exit(EXIT_FAILURE);
    return invocation;
}

int main(int argc, char **argv)
{
    struct invocation invocation = parse_arguments(argc, argv);
    static char name[32];
    snprintf(name, sizeof name, "gpu-sum %s", invocation.command->name);
    invocation.argv[0] = name;

    descriptors_raise_limit(); /* the usual 1,024 are too few for as many inputs */
    int code = invocation.command->run(invocation.argc, invocation.argv);
    gpusum_error err;
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_finish(FAIL(&err, GPUSUM_SYSTEM, "cannot write to stdout: %m"), &err);
    return code;
}
