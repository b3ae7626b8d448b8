/* How a client's arrays reach its worker. The library chooses, and the worker's info tells. */
#ifndef CLIENT_CLI_TRANSPORT_H
#define CLIENT_CLI_TRANSPORT_H

#include <gpusum.h>

enum cli_transport { CLI_SOCKET, CLI_SHARED_MEMORY };

/* As the info spells it. */
const char *cli_transport_name(enum cli_transport transport);

/* Asks the worker. The answer is CLI_SOCKET unless its info names shared memory. */
gpusum_status cli_transport_of(gpusum_client *client, enum cli_transport *transport,
                               gpusum_error *err);

#endif
