/* Loads a config, and checks what no single value shows: devices, key files and access. */
#include "service/config/config.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/cgroup.h"
#include "common/error.h"
#include "common/textfile.h"
#include "common/util.h"
#include "protocol/endpoint.h"
#include "service/config/address.h"
#include "service/config/keys.h"
#include "service/config/memory_budget.h"
#include "service/config/syntax.h"
#include "service/config/value.h"
#include "service/engine/counters.h"

constexpr size_t MAX_FILE = MIB;

enum { MAX_GPUS = MAX_DEVICES - 1 };

static bool is_device(const char *name)
{
    char gpu[16];
    for (unsigned i = 0; i < MAX_GPUS; i++) {
        snprintf(gpu, sizeof gpu, "cuda:%u", i);
        if (strcmp(name, gpu) == 0)
            return true;
    }
    return strcmp(name, "cpu") == 0;
}

static gpusum_status check_new(const struct strings *list, size_t index, gpusum_error *err)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(list->items[i], list->items[index]) == 0)
            return FAIL(err, GPUSUM_INVALID, "\"%s\" is listed twice", list->items[i]);
    return GPUSUM_OK;
}

static gpusum_status check_devices(const struct strings *devices, gpusum_error *err)
{
    if (devices->count == 1 && strcmp(devices->items[0], "auto") == 0)
        return GPUSUM_OK;
    for (size_t i = 0; i < devices->count; i++) {
        if (!is_device(devices->items[i]))
            return FAIL(err, GPUSUM_INVALID,
                        "must be \"auto\" alone, or any of \"cpu\" and \"cuda:0\" to \"cuda:%d\", "
                        "not \"%s\"",
                        MAX_GPUS - 1, devices->items[i]);
        if (check_new(devices, i, err))
            return err->status;
    }
    return GPUSUM_OK;
}

/* Makes a path that is relative to the config file absolute, so that a printed config works from
 * anywhere. The file itself may be a link, as in a Kubernetes volume; that is not followed. */
static gpusum_status anchor(char **path, const char *config_path, gpusum_error *err)
{
    if (**path == '/')
        return GPUSUM_OK;
    char copy[PATH_MAX], folder[PATH_MAX], *absolute;
    snprintf(copy, sizeof copy, "%s", config_path);
    if (!realpath(dirname(copy), folder) || asprintf(&absolute, "%s/%s", folder, *path) < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot find %s beside %s: %m", *path, config_path);
    free(*path);
    *path = absolute;
    return GPUSUM_OK;
}

static gpusum_status load_secret(struct security_config *security, const char *config_path,
                                 gpusum_error *err)
{
    if (!security->key)
        return GPUSUM_OK;
    if (anchor(&security->key, config_path, err) ||
        keyfile_read(security->key, KEY_SECRET, &security->secret, err))
        return err->status;
    if (security->allow_plaintext)
        return FAIL(err, GPUSUM_INVALID,
                    "turns CURVE on for every endpoint, so security.allow_plaintext must be false");
    if (!security->clients.count)
        return FAIL(err, GPUSUM_INVALID,
                    "needs security.clients, the public key files of the clients to let in");
    return GPUSUM_OK;
}

static gpusum_status load_clients(struct security_config *security, const char *config_path,
                                  gpusum_error *err)
{
    struct strings *paths = &security->clients;
    if (!paths->count)
        return GPUSUM_OK;
    if (!security->key)
        return FAIL(err, GPUSUM_INVALID, "needs security.key, the worker's secret key file");
    if (!(security->client_keys = calloc(paths->count, sizeof *security->client_keys)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; i < paths->count; i++)
        if (anchor(&paths->items[i], config_path, err) ||
            keyfile_read(paths->items[i], KEY_PUBLIC, &security->client_keys[i], err))
            return err->status;
    return GPUSUM_OK;
}

static gpusum_status check_endpoints(const struct config *config, gpusum_error *err)
{
    const struct strings *listen = &config->listen;
    if (listen->count > MAX_ENDPOINTS)
        return FAIL(err, GPUSUM_LIMIT, "has more than %d endpoints", MAX_ENDPOINTS);
    for (size_t i = 0; i < listen->count; i++) {
        struct address address;
        if (check_new(listen, i, err) || address_of_endpoint(&address, listen->items[i], err))
            return err->status;
        if (!address_is_local(&address) && !config->security.key &&
            !config->security.allow_plaintext)
            return FAIL(err, GPUSUM_INVALID,
                        "other hosts can reach %s: set security.key and security.clients for "
                        "CURVE, or security.allow_plaintext = true to let anyone in",
                        listen->items[i]);
    }
    return GPUSUM_OK;
}

static gpusum_status replace_endpoints(struct config *config, const struct strings *listen,
                                       gpusum_error *err)
{
    strings_free(&config->listen);
    for (size_t i = 0; i < listen->count; i++)
        if (strings_add(&config->listen, listen->items[i], err))
            return err->status;
    return check_endpoints(config, err);
}

static gpusum_status check(struct config *config, const struct config_source *source,
                           const struct strings *listen, gpusum_error *err)
{
    struct address address;
    if (check_devices(&config->devices, err))
        return config_blame(source, "devices", err);
    if (load_secret(&config->security, source->path, err))
        return config_blame(source, "security.key", err);
    if (load_clients(&config->security, source->path, err))
        return config_blame(source, "security.clients", err);
    if (config->totals.folder && anchor(&config->totals.folder, source->path, err))
        return config_blame(source, "totals.folder", err);
    if (config->metrics_listen && address_of_host(&address, config->metrics_listen, err))
        return config_blame(source, "metrics.listen", err);
    if (listen && listen->count)
        return replace_endpoints(config, listen, err) ? config_blame(source, "--listen", err)
                                                      : GPUSUM_OK;
    return check_endpoints(config, err) ? config_blame(source, "listen", err) : GPUSUM_OK;
}

/* Lowers the memory limits that the file does not set, until they fit the container's. The worker
 * may grow by twice limits.memory, which gets up to half of the room. Blocks get the rest. */
static void fit_defaults(struct limits_config *limits, const config_t *tree)
{
    size_t room = memory_budget().clients;
    if (!config_lookup(tree, "limits.memory"))
        limits->memory = clamp(room / 4 / MIB * MIB, LEAST_MEMORY, limits->memory);
    room = minus_or_zero(room, 2 * limits->memory);
    if (!config_lookup(tree, "limits.shared_memory"))
        limits->shared_memory = MIN(room / MIB * MIB, limits->shared_memory);
}

bool config_fits_memory(const struct config *config, gpusum_error *warning)
{
    size_t wanted = 2 * config->limits.memory + config->limits.shared_memory;
    size_t room = memory_budget().clients;
    if (wanted <= room)
        return true;
    error_set(warning, GPUSUM_LIMIT,
              "twice limits.memory and limits.shared_memory come to %zuMiB, which may not fit: the "
              "container or service is limited to %zuMiB, and that leaves them %zuMiB",
              wanted / MIB, cgroup_limits().memory / MIB, room / MIB);
    return false;
}

static gpusum_status read_source(struct config_source *source, gpusum_error *err)
{
    char *text;
    if (textfile_read(source->path, MAX_FILE, &text, err))
        return err->status;
    gpusum_status status = config_parse(&source->tree, text, source->path, err);
    free(text);
    return status;
}

gpusum_status config_load(struct config *config, const char *path, const struct strings *listen,
                          gpusum_error *err)
{
    *config = (struct config){0};
    struct config_source source = {.path = path};
    config_init(&source.tree);
    bool failed = (path && read_source(&source, err)) || config_from_source(config, &source, err) ||
                  check(config, &source, listen, err);
    if (!failed)
        fit_defaults(&config->limits, &source.tree);
    config_destroy(&source.tree);
    if (!failed)
        return GPUSUM_OK;
    config_free(config);
    return err->status;
}
