/* The command line of `gpu-sum total`. */
#ifndef CLIENT_CLI_TOTAL_OPTIONS_H
#define CLIENT_CLI_TOTAL_OPTIONS_H

#include "client/cli/cli.h"
#include "client/cli/formats/format.h"

enum total_action { TOTAL_CREATE, TOTAL_DROP, TOTAL_LIST, TOTAL_PUSH, TOTAL_PULL };

/* It points into argv. */
struct total_options {
    struct cli_worker worker;
    enum total_action action;
    const char *name;
    unsigned given; /* a bit for each option */

    bool json;

    const char *path, *who;
    double weight;
    struct declaration declared;

    const char *out_path;
    gpusum_pull pull;
};

/* Exits on wrong usage and after --help. */
void total_options_parse(struct total_options *options, int argc, char **argv);

#endif
