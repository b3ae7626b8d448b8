/* Where the result goes: one file, or a model's folder with a file for each shard. */
#ifndef CLIENT_CLI_ADD_DESTINATION_H
#define CLIENT_CLI_ADD_DESTINATION_H

#include "client/cli/add/output_folder.h"
#include "client/cli/add/plan.h"

struct destination {
    const struct plan *plan;
    struct output *outputs; /* for each of the plan's shards */
    unsigned opened;
    struct output_folder folder;
    struct name_list left_out; /* of the first input's folder */
};

/* Reserves room for every shard. The caller closes the destination, after a failure too. */
gpusum_status destination_open(struct destination *destination, const struct plan *plan,
                               gpusum_error *err);

/* Once the shards are written: adds a folder's other files, and gives the result its name. */
gpusum_status destination_commit(struct destination *destination, gpusum_error *err);

/* Discards whatever was not committed. */
void destination_close(struct destination *destination);

#endif
