#include "protocol/endpoint.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "common/error.h"
#include "protocol/wire.h"

static bool is_port(const char *text)
{
    long port = strtol(text, nullptr, 10);
    return !text[strspn(text, "0123456789")] && port >= 1 && port <= UINT16_MAX;
}

/* `text` is the end of the endpoint's name. */
static gpusum_status read_host(struct endpoint *endpoint, const char *text, gpusum_error *err)
{
    const char *colon = strrchr(text, ':');
    if (!colon || !is_port(colon + 1))
        return FAIL(err, GPUSUM_INVALID, "\"%s\" is not HOST:PORT with a port from 1 to 65535",
                    endpoint->name);
    endpoint->port = colon + 1;
    int length = (int)(colon - text), bracketed = text[0] == '[' && colon[-1] == ']';
    length = snprintf(endpoint->host, sizeof endpoint->host, "%.*s", length - 2 * bracketed,
                      text + bracketed);
    if (!length || (size_t)length >= sizeof endpoint->host ||
        strpbrk(endpoint->host, bracketed ? "/[], " : "/[], :"))
        return FAIL(err, GPUSUM_INVALID,
                    "\"%s\" is not HOST:PORT, where HOST is a name, an IPv4 address, an IPv6 "
                    "address in brackets, or *",
                    endpoint->name);
    return GPUSUM_OK;
}

static gpusum_status read_path(struct endpoint *endpoint, const char *path, gpusum_error *err)
{
    size_t length = strlen(path);
    size_t most = sizeof((struct sockaddr_un){0}.sun_path) - sizeof WIRE_SHARE_SUFFIX;
    if (!length || path[0] == '@' || path[0] == '*')
        return FAIL(err, GPUSUM_INVALID,
                    "\"ipc://%s\" names no file, and only a file's mode can guard a socket", path);
    if (strchr(path, ','))
        return FAIL(err, GPUSUM_INVALID,
                    "\"ipc://%s\" has a comma, which clients take to part two endpoints", path);
    if (length > most)
        return FAIL(err, GPUSUM_INVALID, "an ipc path has at most %zu bytes, and this has %zu: %s",
                    most, length, path);
    endpoint->path = path;
    return GPUSUM_OK;
}

gpusum_status endpoint_read_host(struct endpoint *endpoint, const char *text, gpusum_error *err)
{
    *endpoint = (struct endpoint){.name = text};
    return read_host(endpoint, text, err);
}

gpusum_status endpoint_read(struct endpoint *endpoint, const char *text, gpusum_error *err)
{
    const size_t scheme = strlen("tcp://");
    *endpoint = (struct endpoint){.name = text};
    if (strncmp(text, "tcp://", scheme) == 0)
        return read_host(endpoint, text + scheme, err);
    if (strncmp(text, "ipc://", scheme) == 0)
        return read_path(endpoint, text + scheme, err);
    return FAIL(err, GPUSUM_INVALID, "\"%s\" is neither tcp://HOST:PORT nor ipc://PATH", text);
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

gpusum_status endpoints_read(struct endpoints *endpoints, const char *list, gpusum_error *err)
{
    const char *chosen = secure_getenv("GPUSUM_ENDPOINT");
    if (!list)
        list = chosen && *chosen ? chosen : GPUSUM_DEFAULT_ENDPOINT;
    if ((size_t)snprintf(endpoints->text, sizeof endpoints->text, "%s", list) >=
        sizeof endpoints->text)
        return FAIL(err, GPUSUM_LIMIT, "the list of endpoints is too long");
    endpoints->count = 0;
    for (char *rest = endpoints->text; rest;) {
        if (endpoints->count == MAX_ENDPOINTS)
            return FAIL(err, GPUSUM_LIMIT, "a client takes at most %d endpoints", MAX_ENDPOINTS);
        struct endpoint *endpoint = &endpoints->items[endpoints->count++];
        if (endpoint_read(endpoint, trim(strsep(&rest, ",")), err))
            return GPUSUM_INVALID;
        if (strcmp(endpoint->host, "*") == 0)
            return FAIL(err, GPUSUM_INVALID, "\"%s\" is for listening; a client names a host",
                        endpoint->name);
    }
    return GPUSUM_OK;
}
