/* Endpoints as people write them. This is their syntax alone: no name is looked up. */
#ifndef PROTOCOL_ENDPOINT_H
#define PROTOCOL_ENDPOINT_H

#include <gpusum_types.h>

enum { MAX_ENDPOINTS = 64 };

/* Points into the text that it was read from. */
struct endpoint {
    const char *name; /* all of it */
    const char *path; /* for ipc; else NULL */
    const char *port; /* for TCP, with `host` */
    char host[256];   /* without brackets */
};

/* Reads "HOST:PORT". HOST is a name, an IPv4 address, an IPv6 one in brackets, or "*". */
gpusum_status endpoint_read_host(struct endpoint *endpoint, const char *text, gpusum_error *err);

/* Reads "tcp://HOST:PORT" or "ipc://PATH". A path leaves room for WIRE_SHARE_SUFFIX, and is never
 * abstract ('@') or a wildcard, since those have no file mode to guard them. */
gpusum_status endpoint_read(struct endpoint *endpoint, const char *text, gpusum_error *err);

/* The workers that a client is to use. */
struct endpoints {
    char text[MAX_ENDPOINTS * 288];
    struct endpoint items[MAX_ENDPOINTS];
    unsigned count;
};

/* Reads a list with commas. NULL means $GPUSUM_ENDPOINT, or else GPUSUM_DEFAULT_ENDPOINT. */
gpusum_status endpoints_read(struct endpoints *endpoints, const char *list, gpusum_error *err);

#endif
