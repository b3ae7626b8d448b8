#include "service/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "common/error.h"
#include "protocol/wire.h"

static bool is_port(const char *text)
{
    long port = strtol(text, NULL, 10);
    return !text[strspn(text, "0123456789")] && port >= 1 && port <= UINT16_MAX;
}

/* Of a name's addresses IPv4 wins, since that is all that a plain ZeroMQ client tries. */
static gpusum_status resolve(struct address *address, const char *host, const char *port,
                             gpusum_error *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(host, port, &hints, &found);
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
    const char *colon = strrchr(text, ':');
    if (!colon || !is_port(colon + 1))
        return FAIL(err, GPUSUM_INVALID, "\"%s\" is not HOST:PORT with a port from 1 to 65535",
                    text);
    int length = (int)(colon - text), bracketed = text[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", length - 2 * bracketed, text + bracketed);
    if (!*host || strpbrk(host, bracketed ? "/[] " : "/[] :"))
        return FAIL(err, GPUSUM_INVALID,
                    "\"%s\" is not HOST:PORT, where HOST is a name, an IPv4 address, an IPv6 "
                    "address in brackets, or *",
                    text);
    return resolve(address, strcmp(host, "*") == 0 ? "0.0.0.0" : host, colon + 1, err);
}

static gpusum_status address_of_path(struct address *address, const char *path, gpusum_error *err)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    size_t length = strlen(path), most = sizeof local.sun_path - sizeof WIRE_SHARE_SUFFIX;
    if (!length || path[0] == '@' || path[0] == '*')
        return FAIL(err, GPUSUM_INVALID,
                    "\"ipc://%s\" names no file, and only a file's mode can guard a socket", path);
    if (length > most)
        return FAIL(err, GPUSUM_INVALID, "an ipc path has at most %zu bytes, and this has %zu: %s",
                    most, length, path);
    memcpy(local.sun_path, path, length + 1);
    *address = (struct address){.length = sizeof local};
    memcpy(&address->storage, &local, sizeof local);
    return GPUSUM_OK;
}

gpusum_status address_of_endpoint(struct address *address, const char *endpoint, gpusum_error *err)
{
    const size_t scheme = strlen("tcp://");
    if (strncmp(endpoint, "tcp://", scheme) == 0)
        return address_of_host(address, endpoint + scheme, err);
    if (strncmp(endpoint, "ipc://", scheme) == 0)
        return address_of_path(address, endpoint + scheme, err);
    return FAIL(err, GPUSUM_INVALID, "\"%s\" is neither tcp://HOST:PORT nor ipc://PATH", endpoint);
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
