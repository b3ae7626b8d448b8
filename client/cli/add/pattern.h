/* Finds an output that a shell pattern took in by mistake. The shell expands a pattern before the
 * command starts, so the evidence is only the names, their order, and the files in the folder. */
#ifndef CLIENT_CLI_ADD_PATTERN_H
#define CLIENT_CLI_ADD_PATTERN_H

#include "client/cli/add/request.h"

/* `-o frame-*.npy`: the output is the pattern's first file, and would be overwritten. `followers`
 * are the `count` inputs that come straight after `-o OUT`. */
bool pattern_gave_output(const struct add_request *request, char *const *followers, unsigned count);

/* `frame-*.npy -o frame-sum.npy`, run again: the earlier result is one of the pattern's files, and
 * would be added in. */
bool pattern_took_output(const struct add_request *request);

#endif
