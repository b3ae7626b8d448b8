/* Finds the result's tensors in an operand after the first. */
#ifndef CLIENT_CLI_ADD_MATCH_H
#define CLIENT_CLI_ADD_MATCH_H

#include "client/cli/add/plan.h"

/* Fills the operand's table of sources from its contents. Tensors that differ in name or shape are
 * no failure yet: they go to the plan's differences, and are marked in its methods. */
gpusum_status match_operand(struct plan *plan, unsigned index, const struct contents *contents,
                            gpusum_error *err);

#endif
