/* Gives each of the result's tensors its place. In a shard they lie the widest first, so that all
 * are aligned, and then by the first operand's types, so that runs are long. */
#ifndef CLIENT_CLI_ADD_LAYOUT_H
#define CLIENT_CLI_ADD_LAYOUT_H

#include "client/cli/add/plan.h"

/* Puts the first operand's tensors in the result's order. */
void layout_sort(struct plan *plan);

/* Once every operand is matched: gives those tensors the result's types and offsets, and makes the
 * plan's shards and runs. */
gpusum_status layout_finish(struct plan *plan, gpusum_error *err);

#endif
