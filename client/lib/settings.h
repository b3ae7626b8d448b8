/* gpusum_connect's arguments, checked and completed. They never change afterwards. */
#ifndef CLIENT_SETTINGS_H
#define CLIENT_SETTINGS_H

#include <gpusum.h>

#include "common/host.h"
#include "protocol/keyfile.h"

enum { MAX_ENDPOINTS = 64, MAX_LANES = 256 };

struct endpoint {
    const char *name; /* as the caller wrote it */
    const char *path; /* for ipc; else NULL */
    const char *port; /* for TCP, with `host` */
    char host[256];
};

struct settings {
    char *text; /* what the endpoints point into */
    struct endpoint endpoints[MAX_ENDPOINTS];
    unsigned endpoint_count;
    unsigned lanes; /* to all endpoints together */
    size_t chunk_size;
    nanos timeout;
    bool curve;
    struct key secret, worker_key;
};

/* settings_free is needed even after a failure. */
gpusum_status settings_read(struct settings *settings, const char *endpoints,
                            const gpusum_options *options, gpusum_error *err);

void settings_free(struct settings *settings);

#endif
