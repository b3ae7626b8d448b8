/* Turns an operand from C order to Fortran order, or back. Neighbours in one order are far apart in
 * the other, so this cannot stream: the whole operand moves to memory. */
#ifndef CLIENT_CLI_ADD_REORDER_H
#define CLIENT_CLI_ADD_REORDER_H

#include "client/cli/add/plan.h"

/* `array` is the one that the input holds, and is not empty. Later reads get the other order. */
gpusum_status reorder_input(struct input *input, const struct tensor *array, gpusum_error *err);

/* Afterwards every operand's frames are read in the result's order. */
gpusum_status reorder_inputs(const struct plan *plan, gpusum_error *err);

#endif
