/* What the user asks of `gpu-sum add`. */
#ifndef CLIENT_CLI_ADD_REQUEST_H
#define CLIENT_CLI_ADD_REQUEST_H

#include "client/cli/add/renames.h"
#include "client/cli/formats/format.h"
#include "model/model.h"

struct add_request {
    char **paths;
    unsigned count;
    const char *out_path;
    struct declaration declared;
    gpusum_type out_type; /* or 0 */
    gpusum_overflow overflow;
    enum model_integers integers;
    struct renames renames;
    const double *weights; /* one for each path, or NULL */
    bool copy_missing, stack, mean, verify;
};

#endif
