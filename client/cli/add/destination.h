/* Where the result goes: one file, or a model's folder with a file for each shard. */
#ifndef CLIENT_CLI_ADD_DESTINATION_H
#define CLIENT_CLI_ADD_DESTINATION_H

#include "client/cli/add/output_folder.h"
#include "client/cli/add/plan.h"

struct destination {
    const struct plan *plan;
    struct output *outputs; /* a ring, with the shards from `added` to `opened` */
    unsigned added, opened; /* those that are added are in the folder, and closed */
    struct output_folder folder;
    struct name_list left_out; /* of the first input's folder */
};

/* Reserves room on the disk for the first shards, which are all of a usual model. The caller closes
 * the destination, after a failure too. */
gpusum_status destination_open(struct destination *destination, const struct plan *plan,
                               gpusum_error *err);

/* The output for a shard. Every earlier one has been written. */
gpusum_status destination_shard(struct destination *destination, unsigned number,
                                struct output **output, gpusum_error *err);

/* Once the shards are written: adds a folder's other files, and gives the result its name. */
gpusum_status destination_commit(struct destination *destination, gpusum_error *err);

/* Discards whatever was not committed. */
void destination_close(struct destination *destination);

#endif
