#include "service/config/keys.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/util.h"
#include "service/config/value.h"

constexpr size_t TIB = 1024 * GIB;
constexpr nanos HOUR = 3600 * SECOND;

/* KEY(key, type, field, default, low, high, step) */
#define KEY(name, kind, field, ...)                                                                \
    {name, SETTING_##kind, offsetof(struct config, field), __VA_ARGS__}

static const struct setting settings[] = {
    KEY("listen", LIST, listen, GPUSUM_DEFAULT_ENDPOINT, 1, 0, 0),
    KEY("devices", LIST, devices, "auto", 1, 0, 0),
    KEY("io_threads", COUNT, io_threads, "0", 0, 256, 0),
    KEY("pipeline.streams", COUNT, pipeline.streams, "2", 1, 32, 0),
    KEY("pipeline.slot_size", SIZE, pipeline.slot_size, "8MiB", 64 * KIB, 256 * MIB, 0),
    KEY("pipeline.block_size", COUNT, pipeline.block_size, "256", 32, 1024, 32),
    KEY("pipeline.cpu_below", SIZE, pipeline.cpu_below, "704KiB", 0, MIB, 0),
    KEY("pipeline.staging_threads", COUNT, pipeline.staging_threads, "0", 0, 256, 0),
    KEY("pipeline.cpu_threads", COUNT, pipeline.cpu_threads, "0", 0, 256, 0),
    KEY("limits.memory", SIZE, limits.memory, "1GiB", LEAST_MEMORY, TIB, 0),
    KEY("limits.shared_memory", SIZE, limits.shared_memory, "16GiB", 0, 64 * TIB, 0),
    KEY("limits.gpu_memory", SIZE, limits.gpu_memory, "8GiB", 0, 64 * TIB, 0),
    KEY("limits.connections", COUNT, limits.connections, "1024", 1, 65536, 0),
    KEY("limits.stall", TIME, limits.stall, "30s", 10 * MILLISECOND, HOUR, 0),
    KEY("limits.drain", TIME, limits.drain, "5s", 10 * MILLISECOND, HOUR, 0),
    KEY("limits.device", TIME, limits.device, "5s", 10 * MILLISECOND, HOUR, 0),
    KEY("totals.memory", SIZE, totals.memory, "0B", 0, 64 * TIB, 0),
    KEY("totals.count", COUNT, totals.count, "1024", 0, 4096, 0),
    KEY("totals.contributors", COUNT, totals.contributors, "1000000", 0, 100000000, 0),
    KEY("totals.save", FLAG, totals.save, "true", false, true, 0),
    KEY("totals.folder", TEXT, totals.folder, nullptr, 0, 0, 0),
    KEY("security.key", TEXT, security.key, nullptr, 0, 0, 0),
    KEY("security.clients", LIST, security.clients, nullptr, 0, 0, 0),
    KEY("security.allow_plaintext", FLAG, security.allow_plaintext, "false", false, true, 0),
    KEY("security.ipc_mode", MODE, security.ipc_mode, "0600", 0600, 0777, 0),
    KEY("metrics.listen", TEXT, metrics_listen, nullptr, 0, 0, 0),
    KEY("log.level", LEVEL, log_level, "info", LOG_LEVEL_ERROR, LOG_LEVEL_DEBUG, 0),
};

#define SETTINGS_END (settings + COUNT_OF(settings))

enum { MAX_KEY = 64 };

/* A key is "group.name", or "name" with an empty group. */
struct key_parts {
    char group[MAX_KEY];
    const char *name;
};

static struct key_parts split(const char *key)
{
    const char *dot = strchr(key, '.');
    struct key_parts parts = {.name = dot ? dot + 1 : key};
    memcpy(parts.group, key, dot ? (size_t)(dot - key) : 0);
    return parts;
}

/* Levenshtein's, without regard to case. `known` is shorter than MAX_KEY. */
static size_t distance(const char *typed, const char *known)
{
    size_t row[MAX_KEY] = {0}, length = strlen(known);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)*typed) != known[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* Also finds a key that is spelt right but stands in the wrong group. */
static const char *nearest_key(const char *key)
{
    const char *best = nullptr;
    size_t least = SIZE_MAX;
    for (const struct setting *s = settings; s < SETTINGS_END; s++) {
        size_t whole = distance(key, s->key), name = distance(split(key).name, split(s->key).name);
        size_t score = MIN(2 * whole, 4 * name + 1);
        if (score < least) {
            least = score;
            best = s->key;
        }
    }
    return best;
}

static bool is_key(const char *key)
{
    for (const struct setting *s = settings; s < SETTINGS_END; s++)
        if (strcmp(key, s->key) == 0)
            return true;
    return false;
}

/* The first key of a group, or NULL if there is no such group. */
static const char *first_of_group(const char *group)
{
    for (const struct setting *s = settings; s < SETTINGS_END; s++)
        if (strcmp(group, split(s->key).group) == 0)
            return s->key;
    return nullptr;
}

static gpusum_status blame_node(const struct config_source *source, const config_setting_t *node,
                                const char *key, gpusum_error *err)
{
    gpusum_status status = err->status;
    if (!node)
        return FAIL(err, status, "%s: %s", key, err->message);
    return FAIL(err, status, "%s:%u: %s: %s", source->path, config_setting_source_line(node), key,
                err->message);
}

gpusum_status config_blame(const struct config_source *source, const char *key, gpusum_error *err)
{
    return blame_node(source, config_lookup(&source->tree, key), key, err);
}

static gpusum_status check_key(const struct config_source *source, const config_setting_t *node,
                               const char *key, gpusum_error *err)
{
    if (is_key(key))
        return GPUSUM_OK;
    const char *member = first_of_group(key);
    if (member)
        error_set(err, GPUSUM_INVALID, "must be a group, as in %s = { %s = ...; };", key,
                  split(member).name);
    else
        error_set(err, GPUSUM_INVALID, "no such key; did you mean %s?", nearest_key(key));
    return blame_node(source, node, key, err);
}

/* Checks the names in one setting at the top level. A misspelt group is caught by its first member,
 * which makes for a better suggestion than its name alone. */
static gpusum_status check_names(const struct config_source *source, const config_setting_t *node,
                                 gpusum_error *err)
{
    char group[MAX_KEY], key[2 * MAX_KEY];
    snprintf(group, sizeof group, "%s", config_setting_name(node));
    int members = config_setting_length(node);
    if (!config_setting_is_group(node) || is_key(group) || (!members && !first_of_group(group)))
        return check_key(source, node, group, err);
    gpusum_status status = GPUSUM_OK;
    for (int i = 0; !status && i < members; i++) {
        const config_setting_t *member = config_setting_get_elem(node, (unsigned)i);
        snprintf(key, sizeof key, "%s.%.63s", group, config_setting_name(member));
        status = check_key(source, first_of_group(group) ? member : node, key, err);
    }
    return status;
}

gpusum_status config_from_source(struct config *config, const struct config_source *source,
                                 gpusum_error *err)
{
    const config_setting_t *root = config_root_setting(&source->tree);
    for (int i = 0; i < config_setting_length(root); i++)
        if (check_names(source, config_setting_get_elem(root, (unsigned)i), err))
            return err->status;
    for (const struct setting *s = settings; s < SETTINGS_END; s++)
        if (value_read(s, config_lookup(&source->tree, s->key), config, err))
            return config_blame(source, s->key, err);
    return GPUSUM_OK;
}

void config_free(struct config *config)
{
    for (const struct setting *s = settings; s < SETTINGS_END; s++)
        value_free(s, config);
    free(config->security.client_keys);
    explicit_bzero(config, sizeof *config);
}

void config_print(const struct config *config, FILE *file)
{
    config_t tree;
    config_init(&tree);
    config_set_options(&tree, CONFIG_OPTION_SEMICOLON_SEPARATORS);
    config_setting_t *root = config_root_setting(&tree);
    for (const struct setting *s = settings; s < SETTINGS_END; s++) {
        struct key_parts key = split(s->key);
        config_setting_t *group = *key.group ? config_setting_get_member(root, key.group) : root;
        if (!group)
            group = config_setting_add(root, key.group, CONFIG_TYPE_GROUP);
        value_write(s, config, group, key.name);
    }
    config_write(&tree, file);
    config_destroy(&tree);
}

json_t *config_to_json(const struct config *config, bool spelt)
{
    json_t *root = json_object();
    for (const struct setting *s = settings; s < SETTINGS_END; s++) {
        struct key_parts key = split(s->key);
        if (*key.group && !json_object_get(root, key.group))
            json_object_set_new(root, key.group, json_object());
        json_object_set_new(*key.group ? json_object_get(root, key.group) : root, key.name,
                            value_to_json(s, config, spelt));
    }
    return root;
}
