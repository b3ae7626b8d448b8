/* Asks workers for their info. */
#ifndef CLIENT_CLI_INFO_H
#define CLIENT_CLI_INFO_H

#include <jansson.h>

#include "client/cli/cli.h"

/* gpusum_info, parsed. On success the caller releases `*info`, which is NULL if it was not JSON. */
gpusum_status info_fetch(gpusum_client *client, json_t **info, gpusum_error *err);

/* Gives an array with an object for each worker that answered: its info and its "endpoint". The
 * caller releases it whatever the status, which is that of the first worker that failed. */
gpusum_status info_collect(const struct cli_worker *worker, json_t **infos, gpusum_error *err);

#endif
