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

/* These resolve what endpoint_read_host and endpoint_read accept. */
gpusum_status address_of_host(struct address *address, const char *text, gpusum_error *err);
gpusum_status address_of_endpoint(struct address *address, const char *text, gpusum_error *err);

/* Whether only this host can reach it. */
bool address_is_local(const struct address *address);

#endif
