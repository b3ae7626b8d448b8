/* The actions of `gpu-sum total` that move data. */
#ifndef CLIENT_CLI_TOTAL_TOTAL_H
#define CLIENT_CLI_TOTAL_TOTAL_H

#include "client/cli/total/options.h"

gpusum_status total_push_file(gpusum_total *total, const struct total_options *options,
                              gpusum_error *err);
gpusum_status total_pull_file(gpusum_total *total, const struct total_options *options,
                              gpusum_error *err);

#endif
