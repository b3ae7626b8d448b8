#include "client/lib/settings.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/random.h"
#include "common/util.h"

#define DEFAULT_TIMEOUT 10.0
#define LONGEST_TIMEOUT 1e8 /* three years, which is as good as none */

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

/* A program that was built before there was `interrupted` has a shorter struct. */
static gpusum_status take_options(gpusum_options *options, const gpusum_options *given,
                                  gpusum_error *err)
{
    if (!given)
        return GPUSUM_OK;
    if (given->size != sizeof *given && given->size != offsetof(gpusum_options, interrupted))
        return FAIL(err, GPUSUM_INVALID, "options.size is %zu; set it to sizeof(gpusum_options)",
                    given->size);
    memcpy(options, given, given->size);
    if (!(options->timeout >= 0))
        return FAIL(err, GPUSUM_INVALID, "the timeout must be a positive number of seconds");
    if (options->lanes > GPUSUM_MAX_LANES)
        return FAIL(err, GPUSUM_INVALID, "lanes must be at most %d", GPUSUM_MAX_LANES);
    if (options->chunk_size > GPUSUM_MAX_CHUNK_SIZE)
        return FAIL(err, GPUSUM_INVALID, "chunk_size must be at most %zu MiB",
                    GPUSUM_MAX_CHUNK_SIZE / MIB);
    return GPUSUM_OK;
}

static bool looks_local(const struct endpoint *endpoint)
{
    return endpoint->path || strncmp(endpoint->host, "127.", strlen("127.")) == 0 ||
           strcmp(endpoint->host, "::1") == 0 || strcmp(endpoint->host, "localhost") == 0;
}

/* A connection gets one I/O thread at each end, so it takes several to fill a fast network. In
 * shared memory the lanes do all the copying, and the worker needs few cores. */
static unsigned default_lanes(const struct settings *settings)
{
    const struct endpoints *endpoints = &settings->endpoints;
    if (endpoints->count == 1 && !settings->socket_only && looks_local(&endpoints->items[0]))
        return clamp(host_cores() * 3 / 4, 2, 12);
    return clamp(host_cores() / 2 / endpoints->count, 2, 8);
}

gpusum_status settings_read(struct settings *settings, const char *endpoints,
                            const gpusum_options *given, gpusum_error *err)
{
    gpusum_options *options = &(gpusum_options){0};
    gpusum_status status;
    if ((status = take_options(options, given, err)) ||
        (status = endpoints_read(&settings->endpoints, endpoints, err)) ||
        (status = read_keys(settings, options, err)) ||
        (status = random_id(&settings->client_number, err)))
        return status;

    const char *socket_only = secure_getenv("GPUSUM_SOCKET_ONLY");
    settings->socket_only = socket_only && *socket_only && strcmp(socket_only, "0") != 0;
    unsigned count = settings->endpoints.count;
    unsigned each = options->lanes ? options->lanes : default_lanes(settings);
    settings->lanes = count * MIN(each, MAX_LANES_IN_ALL / count);
    settings->crowd = 1;
    settings->chunk_size = options->chunk_size ? options->chunk_size : MIB;
    settings->interrupted = options->interrupted;
    settings->context = options->context;
    double timeout = options->timeout > 0 ? options->timeout : DEFAULT_TIMEOUT;
    settings->timeout = (nanos)(MIN(timeout, LONGEST_TIMEOUT) * SECOND);
    return GPUSUM_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct endpoint *)left)->name, ((const struct endpoint *)right)->name);
}

struct settings settings_for_one(const struct settings *settings, unsigned place)
{
    struct settings one = *settings;
    struct endpoints *endpoints = &one.endpoints;
    qsort(endpoints->items, endpoints->count, sizeof *endpoints->items, compare_names);
    one.lanes /= endpoints->count;
    endpoints->items[0] = endpoints->items[place];
    endpoints->count = 1;
    return one;
}

void settings_free(struct settings *settings)
{
    explicit_bzero(&settings->secret, sizeof settings->secret);
}
