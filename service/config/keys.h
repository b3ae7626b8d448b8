/* The one table of keys. Nothing here touches a file or the network. */
#ifndef SERVICE_CONFIG_KEYS_H
#define SERVICE_CONFIG_KEYS_H

#include <libconfig.h>

#include "common/util.h"
#include "service/config/config.h"

constexpr size_t LEAST_MEMORY = 16 * MIB; /* for limits.memory */

/* A parsed file. Without a file, `path` is NULL and the tree is empty. */
struct config_source {
    const char *path;
    config_t tree;
};

/* Fills a zeroed `config`, checking each value by itself. It needs config_free either way. */
gpusum_status config_from_source(struct config *config, const struct config_source *source,
                                 gpusum_error *err);

/* Puts "FILE:LINE: KEY: " before the message in `err`, and returns its status. */
gpusum_status config_blame(const struct config_source *source, const char *key, gpusum_error *err);

#endif
