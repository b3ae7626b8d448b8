/* What the subcommands of gpu-sum share. Results go to stdout, and everything else to stderr. */
#ifndef CLIENT_CLI_CLI_H
#define CLIENT_CLI_CLI_H

#include <argp.h>
#include <stdio.h>
#include <stdlib.h>

#include <gpusum.h>

#include "protocol/endpoint.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. argp_error() exits with it. */
enum { EXIT_USAGE = 2 };

/* A subcommand gets the arguments after its name, with "gpu-sum NAME" as argv[0], and returns the
 * exit code. main() fails the command if stdout could not be written. */
int command_add(int argc, char **argv);
int command_total(int argc, char **argv);
int command_info(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_keygen(int argc, char **argv);

/* --endpoint, --timeout, --key and --worker-key. Start with it zeroed. */
struct cli_worker {
    const char *list;           /* as given; NULL leaves the choice to the library */
    struct endpoints endpoints; /* what that comes to */
    gpusum_options options;
};

/* The `children` of a subcommand that uses a worker. At ARGP_KEY_INIT its parser sets
 * state->child_inputs[0] to a struct cli_worker. */
extern const struct argp_child cli_worker_options[];

/* Whether the user chose the workers, with --endpoint or $GPUSUM_ENDPOINT. */
bool cli_names_endpoint(const struct cli_worker *worker);

gpusum_status cli_connect(gpusum_client **client, const struct cli_worker *worker,
                          gpusum_error *err);

/* The type called `name`, as given to `option`. Any other name is wrong usage, and exits. */
gpusum_type cli_parse_type(const struct argp_state *state, const char *option, const char *name);

/* The same for a number of seconds above 0, and for the argument of -o. */
double cli_parse_seconds(const struct argp_state *state, const char *option, const char *text);
const char *cli_parse_output(const struct argp_state *state, const char *text);

#define CLI_BLANKS " \t\r\n"

/* A finite number or fraction, with only blanks round it. */
bool cli_parse_weight(const char *text, double *weight);

/* fprintf() for text from a file or a worker, which must not control the terminal. It prints at
 * most 511 bytes, with '?' for each control character. */
[[gnu::format(printf, 2, 3)]] void cli_print_tame(FILE *stream, const char *format, ...);

/* The exit code for `status`. Prints the message of a failure. */
int cli_finish(gpusum_status status, const gpusum_error *err);

#endif
