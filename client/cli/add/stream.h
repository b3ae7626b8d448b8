/* Moves the data: from the inputs, through a backend, to the output. */
#ifndef CLIENT_CLI_ADD_STREAM_H
#define CLIENT_CLI_ADD_STREAM_H

#include "client/cli/add/backend.h"
#include "client/cli/add/output.h"
#include "client/cli/add/plan.h"

/* Writes everything after a shard's header. Every input must already be in the result's order. */
gpusum_status stream_sum(const struct plan *plan, const struct shard *shard,
                         const struct backend *backend, struct output *output, gpusum_error *err);

#endif
