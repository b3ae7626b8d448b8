/* Moves the data: from the inputs, through the workers, to the output. */
#ifndef CLIENT_CLI_ADD_STREAM_H
#define CLIENT_CLI_ADD_STREAM_H

#include <gpusum.h>

#include "client/cli/add/output.h"
#include "client/cli/add/plan.h"

/* Writes everything after the header. Every input must already be in the result's order. */
gpusum_status stream_sum(const struct plan *plan, gpusum_client *client, struct output *output,
                         gpusum_error *err);

#endif
