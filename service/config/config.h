/* The worker's settings: read from a libconfig file, and checked against one table of keys. */
#ifndef SERVICE_CONFIG_CONFIG_H
#define SERVICE_CONFIG_CONFIG_H

#include <stdio.h>
#include <sys/types.h>

#include <jansson.h>

#include "common/host.h"
#include "protocol/keyfile.h"
#include "service/config/log_level.h"
#include "service/engine/pipeline_config.h"

struct strings {
    char **items;
    size_t count;
};

struct limits_config {
    size_t memory;        /* admitted requests and unread replies */
    size_t shared_memory; /* attached blocks */
    size_t gpu_memory;    /* lent blocks */
    unsigned connections;
    nanos stall;  /* a client that reads nothing for this long is dropped */
    nanos drain;  /* from SIGTERM to the exit, at most */
    nanos device; /* a GPU that holds a piece for this long has failed */
};

struct totals_config {
    size_t memory; /* 0 chooses from the device */
    unsigned count;
    unsigned contributors; /* whose names all totals together remember */
    bool save;
    char *folder; /* or NULL, to choose from the environment */
};

struct security_config {
    char *key;              /* the path of the worker's secret key, or NULL for no CURVE */
    struct strings clients; /* the paths of the allowed clients' public keys */
    bool allow_plaintext;
    mode_t ipc_mode;

    /* What the paths hold, when `key` is set. */
    struct key secret;
    struct key *client_keys; /* clients.count of them */
};

struct config {
    struct strings listen;
    struct strings devices; /* "auto" alone, or distinct ones of "cpu" and "cuda:N" */
    unsigned io_threads;    /* 0 chooses from the cores */
    struct pipeline_config pipeline;
    struct limits_config limits;
    struct totals_config totals;
    struct security_config security;
    char *metrics_listen; /* "HOST:PORT", or NULL */
    enum log_level log_level;
};

/* Reads `path`, or takes the defaults if it is NULL, and checks keys, values, key files and who may
 * reach each endpoint. `listen`, unless it is empty, replaces the file's. The default memory limits
 * are lowered to fit a container's. Nothing needs freeing after a failure. `err` is not NULL. */
gpusum_status config_load(struct config *config, const char *path, const struct strings *listen,
                          gpusum_error *err);

/* Where the settings came from, to read them again. */
struct config_origin {
    const char *path; /* or NULL */
    struct strings listen;
};

void config_free(struct config *config);

/* Whether the memory limits fit inside the container's. If not, `warning` gives the figures. */
bool config_fits_memory(const struct config *config, gpusum_error *warning);

/* Writes every setting as a file that config_load reads back to the same values. */
void config_print(const struct config *config, FILE *file);

/* Every setting, nested as in the file. Sizes and times are `spelt` with units, or else are bytes
 * and seconds. Holds no key. */
json_t *config_to_json(const struct config *config, bool spelt);

#endif
