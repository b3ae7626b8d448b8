/* The addresses that the worker listens on. */
#ifndef SERVICE_CONFIG_ADDRESS_H
#define SERVICE_CONFIG_ADDRESS_H

#include <sys/socket.h>

#include <gpusum_types.h>

/* The worker of ipc://PATH holds a lock on PATH.lock. */
#define LOCK_SUFFIX ".lock"

struct address {
    struct sockaddr_storage storage; /* AF_INET, AF_INET6 or AF_UNIX */
    socklen_t length;
};

/* These resolve what endpoint_read_host and endpoint_read accept. */
gpusum_status address_of_host(struct address *address, const char *text, gpusum_error *err);
gpusum_status address_of_endpoint(struct address *address, const char *text, gpusum_error *err);

/* A TCP socket that is bound to the address, and listens if asked to; or -1, with errno set. */
int address_bind(const struct address *address, bool listening);

/* Whether only this host can reach it. */
bool address_is_local(const struct address *address);

/* The file of an ipc address, or NULL for TCP. */
const char *address_path(const struct address *address);

/* Whether listening on one keeps a process from listening on the other. */
bool addresses_overlap(const struct address *a, const struct address *b);

#endif
