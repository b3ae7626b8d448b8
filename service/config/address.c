#include "service/config/address.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sockets.h"
#include "protocol/endpoint.h"
#include "protocol/wire.h"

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

int address_bind(const struct address *address, bool listening)
{
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                   bind(fd, (const struct sockaddr *)&address->storage, address->length) == 0 &&
                   (!listening || listen(fd, SOMAXCONN) == 0)))
        return fd;
    int code = errno;
    close(fd);
    errno = code;
    return -1;
}

bool address_is_local(const struct address *address)
{
    return socket_address_is_local((const struct sockaddr *)&address->storage);
}

const char *address_path(const struct address *address)
{
    const struct sockaddr_un *local = (const struct sockaddr_un *)&address->storage;
    return local->sun_family == AF_UNIX ? local->sun_path : nullptr;
}

/* Writes `path` and `suffix` with the links in its folder resolved, if that folder exists. */
static void resolve_path(char out[2 * PATH_MAX], const char *path, const char *suffix)
{
    char copy[PATH_MAX], resolved[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy), *slash = strrchr(path, '/');
    snprintf(out, 2 * PATH_MAX, "%s/%s%s", realpath(folder, resolved) ? resolved : folder,
             slash ? slash + 1 : path, suffix);
}

/* Whether `a` is one of the files that a worker makes for `b`. */
static bool is_file_of(const char *a, const char *b)
{
    static const char *const suffixes[] = {"", WIRE_SHARE_SUFFIX, LOCK_SUFFIX, nullptr};
    char first[2 * PATH_MAX], second[2 * PATH_MAX];
    resolve_path(first, a, "");
    for (const char *const *suffix = suffixes; *suffix; suffix++) {
        resolve_path(second, b, *suffix);
        if (strcmp(first, second) == 0)
            return true;
    }
    return false;
}

/* An IPv4 address becomes ::ffff:a.b.c.d. */
static struct sockaddr_in6 as_ipv6(const struct address *address)
{
    if (address->storage.ss_family == AF_INET6)
        return *(const struct sockaddr_in6 *)&address->storage;
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)&address->storage;
    return (struct sockaddr_in6){.sin6_port = v4->sin_port,
                                 .sin6_addr.s6_addr32 = {0, 0, htonl(0xffff), v4->sin_addr.s_addr}};
}

/* Whether listening on [::] takes the IPv4 addresses too, which is a setting of the host. */
static bool ipv6_includes_ipv4(void)
{
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), only = 1;
    if (fd >= 0) {
        getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only, &(socklen_t){sizeof only});
        close(fd);
    }
    return !only;
}

/* Whether listening on `a` takes `b`. */
static bool includes(const struct in6_addr *a, const struct in6_addr *b)
{
    if (IN6_IS_ADDR_UNSPECIFIED(a))
        return !IN6_IS_ADDR_V4MAPPED(b) || ipv6_includes_ipv4();
    if (IN6_IS_ADDR_V4MAPPED(a) && a->s6_addr32[3] == INADDR_ANY)
        return IN6_IS_ADDR_V4MAPPED(b);
    return IN6_ARE_ADDR_EQUAL(a, b);
}

bool addresses_overlap(const struct address *a, const struct address *b)
{
    const char *path_a = address_path(a), *path_b = address_path(b);
    if (path_a || path_b)
        return path_a && path_b && (is_file_of(path_a, path_b) || is_file_of(path_b, path_a));
    struct sockaddr_in6 first = as_ipv6(a), second = as_ipv6(b);
    return first.sin6_port == second.sin6_port && (includes(&first.sin6_addr, &second.sin6_addr) ||
                                                   includes(&second.sin6_addr, &first.sin6_addr));
}
