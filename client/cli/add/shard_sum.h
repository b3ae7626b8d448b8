/* Reads the inputs, sums them on a backend, and writes one file of the result. */
#ifndef CLIENT_CLI_ADD_SHARD_SUM_H
#define CLIENT_CLI_ADD_SHARD_SUM_H

#include "client/cli/add/backend.h"
#include "client/cli/add/output.h"
#include "client/cli/add/plan.h"

/* Writes everything after a shard's header. Every input must already be in the result's order. */
gpusum_status shard_sum_write(const struct plan *plan, const struct shard *shard,
                              const struct backend *backend, struct output *output,
                              gpusum_error *err);

#endif
