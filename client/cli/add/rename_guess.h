/* Finds renames that would pair more of two inputs' tensors, for an error to suggest. */
#ifndef CLIENT_CLI_ADD_RENAME_GUESS_H
#define CLIENT_CLI_ADD_RENAME_GUESS_H

#include "client/cli/add/renames.h"

/* `pairing` was made with `renames`. Adds to those, and makes it again with them. What it adds is
 * safe to paste into a shell. */
void rename_guess(struct pairing *pairing, struct renames *renames);

#endif
