/* Turns an operand from C order to Fortran order, or back. Neighbours in one order are far apart in
 * the other, so this cannot stream: the whole operand moves to memory. */
#ifndef CLIENT_CLI_ADD_REORDER_H
#define CLIENT_CLI_ADD_REORDER_H

#include "client/cli/add/plan.h"

/* Afterwards every operand's frames are read in the result's order. */
gpusum_status reorder_inputs(const struct plan *plan, gpusum_error *err);

#endif
