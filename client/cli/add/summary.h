/* The line that tells what a finished sum of tensors copied, kept and dropped. */
#ifndef CLIENT_CLI_ADD_SUMMARY_H
#define CLIENT_CLI_ADD_SUMMARY_H

#include "client/cli/add/plan.h"

/* Prints it after a model, and after any other sum in which something was not simply summed.
 * `left_out` has the files of the first input's folder that the result lacks. */
void summary_print(const struct plan *plan, const struct name_list *left_out, FILE *stream);

#endif
