#include "client/cli/transport.h"

#include <string.h>

#include "client/cli/info.h"

const char *cli_transport_name(enum cli_transport transport)
{
    return transport == CLI_SHARED_MEMORY ? "shared_memory" : "socket";
}

gpusum_status cli_transport_of(gpusum_client *client, enum cli_transport *transport,
                               gpusum_error *err)
{
    *transport = CLI_SOCKET;
    json_t *info;
    gpusum_status status = info_fetch(client, &info, err);
    if (status)
        return status;
    const char *name = json_string_value(json_object_get(info, "transport"));
    if (name && strcmp(name, cli_transport_name(CLI_SHARED_MEMORY)) == 0)
        *transport = CLI_SHARED_MEMORY;
    json_decref(info);
    return GPUSUM_OK;
}
