/* gpusum_connect's arguments, checked and completed. They never change afterwards. */
#ifndef CLIENT_SETTINGS_H
#define CLIENT_SETTINGS_H

#include <gpusum.h>

#include "common/host.h"
#include "protocol/endpoint.h"
#include "protocol/keyfile.h"

enum { MAX_LANES_IN_ALL = 256 };

struct settings {
    struct endpoints endpoints;
    uint64_t client_number; /* random; tells a worker which connections are ours */
    unsigned lanes;         /* to all endpoints together */
    /* This many clients connect at the same moment, as the ranks of a group do, and this one has
     * that place among them. */
    unsigned crowd, place_in_crowd;
    size_t chunk_size;
    nanos timeout;
    bool (*interrupted)(void *context);
    void *context;
    bool socket_only; /* $GPUSUM_SOCKET_ONLY */
    bool curve;
    struct key secret, worker_key;
};

/* settings_free is needed even after a failure. */
gpusum_status settings_read(struct settings *settings, const char *endpoints,
                            const gpusum_options *given, gpusum_error *err);

/* The same with just one endpoint and its lanes: the one at that place when they are sorted by
 * name, which is the same for every client that lists them. */
struct settings settings_for_one(const struct settings *settings, unsigned place);

void settings_free(struct settings *settings);

#endif
