#include "client/lib/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "common/error.h"
#include "protocol/wire.h"

#define DEFAULT_TIMEOUT 10.0
#define LONGEST_TIMEOUT 1e8 /* three years, which is as good as none */
#define MOST_CHUNK (16 * MIB)

enum { MOST_LANES_EACH = 64, SCHEME_LENGTH = sizeof "tcp://" - 1 };

static bool read_tcp(struct endpoint *endpoint, const char *address)
{
    const char *colon = strrchr(address, ':');
    if (!colon)
        return false;
    char *end;
    long port = strtol(colon + 1, &end, 10);
    int length = (int)(colon - address), brackets = address[0] == '[' && colon[-1] == ']';
    endpoint->port = colon + 1;
    length = snprintf(endpoint->host, sizeof endpoint->host, "%.*s", length - 2 * brackets,
                      address + brackets);
    return length > 0 && (size_t)length < sizeof endpoint->host && !strchr(endpoint->host, '*') &&
           isdigit((unsigned char)colon[1]) && !*end && port > 0 && port <= UINT16_MAX;
}

static gpusum_status read_endpoint(struct endpoint *endpoint, const char *name, gpusum_error *err)
{
    endpoint->name = name;
    if (strncmp(name, "ipc://", SCHEME_LENGTH) == 0 && name[SCHEME_LENGTH]) {
        endpoint->path = name + SCHEME_LENGTH;
        if (strlen(endpoint->path) + sizeof WIRE_SHARE_SUFFIX >
            sizeof((struct sockaddr_un){0}.sun_path))
            return FAIL(err, GPUSUM_INVALID, "the path is too long for a socket: %s", name);
        return GPUSUM_OK;
    }
    if (strncmp(name, "tcp://", SCHEME_LENGTH) == 0 && read_tcp(endpoint, name + SCHEME_LENGTH))
        return GPUSUM_OK;
    return FAIL(err, GPUSUM_INVALID,
                "the endpoint \"%s\" is neither tcp://HOST:PORT nor ipc://PATH", name);
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static gpusum_status read_endpoints(struct settings *settings, const char *list, gpusum_error *err)
{
    if (!list && (!(list = secure_getenv("GPUSUM_ENDPOINT")) || !*list))
        list = GPUSUM_DEFAULT_ENDPOINT;
    char *rest = settings->text = strdup(list);
    if (!rest)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    while (rest) {
        if (settings->endpoint_count == MAX_ENDPOINTS)
            return FAIL(err, GPUSUM_LIMIT, "a client takes at most %d endpoints", MAX_ENDPOINTS);
        if (read_endpoint(&settings->endpoints[settings->endpoint_count++],
                          trim(strsep(&rest, ",")), err))
            return GPUSUM_INVALID;
    }
    return GPUSUM_OK;
}

static gpusum_status read_keys(struct settings *settings, const gpusum_options *options,
                               gpusum_error *err)
{
    if (!options->key_file != !options->worker_key_file)
        return FAIL(err, GPUSUM_INVALID,
                    "the %s is missing: CURVE needs the client's secret key and the worker's "
                    "public key",
                    options->key_file ? "worker's key" : "client's key");
    settings->curve = options->key_file;
    if (!settings->curve)
        return GPUSUM_OK;
    gpusum_status status = keyfile_read(options->key_file, KEY_SECRET, &settings->secret, err);
    return status ? status
                  : keyfile_read(options->worker_key_file, KEY_PUBLIC, &settings->worker_key, err);
}

static gpusum_status check_options(const gpusum_options *options, gpusum_error *err)
{
    if (options->size != sizeof *options)
        return FAIL(err, GPUSUM_INVALID, "options.size is %zu; set it to sizeof(gpusum_options)",
                    options->size);
    if (!(options->timeout >= 0))
        return FAIL(err, GPUSUM_INVALID, "the timeout must be a positive number of seconds");
    if (options->lanes > MOST_LANES_EACH)
        return FAIL(err, GPUSUM_INVALID, "lanes must be at most %d", MOST_LANES_EACH);
    if (options->chunk_size > MOST_CHUNK)
        return FAIL(err, GPUSUM_INVALID, "chunk_size must be at most %zu MiB", MOST_CHUNK / MIB);
    return GPUSUM_OK;
}

gpusum_status settings_read(struct settings *settings, const char *endpoints,
                            const gpusum_options *options, gpusum_error *err)
{
    static const gpusum_options defaults = {.size = sizeof defaults};
    if (!options)
        options = &defaults;
    gpusum_status status;
    if ((status = check_options(options, err)) ||
        (status = read_endpoints(settings, endpoints, err)) ||
        (status = read_keys(settings, options, err)))
        return status;

    /* A connection gets one I/O thread at each end, so it takes several to fill a fast network. */
    unsigned count = settings->endpoint_count;
    unsigned each = options->lanes ? options->lanes : clamp(host_cores() / 2 / count, 2, 8);
    settings->lanes = count * MIN(each, MAX_LANES / count);
    settings->chunk_size = options->chunk_size ? options->chunk_size : MIB;
    double timeout = options->timeout > 0 ? options->timeout : DEFAULT_TIMEOUT;
    settings->timeout = (nanos)(MIN(timeout, LONGEST_TIMEOUT) * SECOND);
    return GPUSUM_OK;
}

void settings_free(struct settings *settings)
{
    free(settings->text);
    explicit_bzero(&settings->secret, sizeof settings->secret);
}
