/* The addresses that the worker listens on. */
#ifndef SERVICE_ADDRESS_H
#define SERVICE_ADDRESS_H

#include <stdbool.h>
#include <sys/socket.h>

#include <gpusum_types.h>

struct address {
    struct sockaddr_storage storage; /* AF_INET, AF_INET6 or AF_UNIX */
    socklen_t length;
};

/* Resolves "HOST:PORT". HOST is a name, an IPv4 address, an IPv6 one in brackets, or "*". */
gpusum_status address_of_host(struct address *address, const char *text, gpusum_error *err);

/* Resolves "tcp://HOST:PORT" or "ipc://PATH". A path leaves room for WIRE_SHARE_SUFFIX, and is
 * never abstract ('@') or a wildcard, since those have no file mode to guard them. */
gpusum_status address_of_endpoint(struct address *address, const char *endpoint, gpusum_error *err);

/* Whether only this host can reach it. */
bool address_is_local(const struct address *address);

#endif
