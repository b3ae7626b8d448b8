#include "service/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "common/error.h"
#include "protocol/endpoint.h"

/* Of a name's addresses IPv4 wins, since that is all that a plain ZeroMQ client tries. */
static gpusum_status resolve(struct address *address, const struct endpoint *endpoint,
                             gpusum_error *err)
{
    const char *host = strcmp(endpoint->host, "*") == 0 ? "0.0.0.0" : endpoint->host;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(host, endpoint->port, &hints, &found);
    if (code)
        return FAIL(err, GPUSUM_INVALID, "cannot resolve \"%s\": %s", host, gai_strerror(code));
    const struct addrinfo *best = found;
    while (best->ai_family != AF_INET && best->ai_next)
        best = best->ai_next;
    *address = (struct address){.length = best->ai_addrlen};
    memcpy(&address->storage, best->ai_addr, best->ai_addrlen);
    freeaddrinfo(found);
    return GPUSUM_OK;
}

gpusum_status address_of_host(struct address *address, const char *text, gpusum_error *err)
{
    struct endpoint endpoint;
    return endpoint_read_host(&endpoint, text, err) ? GPUSUM_INVALID
                                                    : resolve(address, &endpoint, err);
}

gpusum_status address_of_endpoint(struct address *address, const char *text, gpusum_error *err)
{
    struct endpoint endpoint;
    if (endpoint_read(&endpoint, text, err))
        return GPUSUM_INVALID;
    if (!endpoint.path)
        return resolve(address, &endpoint, err);
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    snprintf(local.sun_path, sizeof local.sun_path, "%s", endpoint.path);
    *address = (struct address){.length = sizeof local};
    memcpy(&address->storage, &local, sizeof local);
    return GPUSUM_OK;
}

bool address_is_local(const struct address *address)
{
    const struct in_addr *v4 = &((const struct sockaddr_in *)&address->storage)->sin_addr;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)&address->storage)->sin6_addr;
    switch (address->storage.ss_family) {
    case AF_INET:
        return ntohl(v4->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    case AF_INET6:
        return IN6_IS_ADDR_LOOPBACK(v6);
    default:
        return address->storage.ss_family == AF_UNIX;
    }
}
