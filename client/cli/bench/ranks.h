/* One row of `gpu-sum bench --all-reduce` or `--push`, with a process for each rank. */
#ifndef CLIENT_CLI_BENCH_RANKS_H
#define CLIENT_CLI_BENCH_RANKS_H

#include "client/cli/bench/report.h"

/* Times all-reduces or pushes of the operands in `arrays`, checks the results, and reports the row.
 * It forks, so no other thread may be running. */
gpusum_status bench_ranks(const struct bench_options *options, const struct bench_work *work,
                          const struct bench_arrays *arrays, struct bench_observed *observed,
                          gpusum_error *err);

#endif
