/* The command line of `gpu-sum add`. */
#ifndef CLIENT_CLI_ADD_OPTIONS_H
#define CLIENT_CLI_ADD_OPTIONS_H

#include "client/cli/add/request.h"
#include "client/cli/cli.h"

struct add_options {
    struct add_request request; /* points into `weights` and argv */
    struct cli_worker worker;
    double *weights;
    unsigned weight_count;
    const char *after_output; /* the word of argv that follows `-o OUT`, or NULL */
    unsigned follower_count;  /* how many words follow it before the next option */
};

/* Exits on wrong usage and after --help. */
void add_options_parse(struct add_options *options, int argc, char **argv);

void add_options_free(struct add_options *options);

#endif
