/* The command line of gpu-sum bench. */
#ifndef CLIENT_CLI_BENCH_OPTIONS_H
#define CLIENT_CLI_BENCH_OPTIONS_H

#include "client/cli/cli.h"
#include "common/host.h"

#define BENCH_MAX_LIST 64

/* There is a row for each type at each size. */
struct bench_options {
    struct cli_worker worker;
    size_t sizes[BENCH_MAX_LIST], size_count, largest_size;
    gpusum_type types[BENCH_MAX_LIST];
    size_t type_count;
    unsigned in_flight, batch; /* at most one of them is above 1; batch is 0 unless it was given */
    unsigned clients, operands;
    size_t offset;
    nanos duration;
    bool all_reduce, push; /* each client is then a process that has one of the operands */
    bool mean, shared, local, json;
};

/* Exits on wrong usage. The bytes of all the arrays together fit in a size_t. */
void bench_parse_options(int argc, char **argv, struct bench_options *options);

static inline bool bench_has_processes(const struct bench_options *options)
{
    return options->all_reduce || options->push;
}

/* The sums that each client has under way at once. */
static inline size_t bench_depth(const struct bench_options *options)
{
    return options->batch ? options->batch : options->in_flight;
}

#endif
