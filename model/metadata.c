#include "model/metadata.h"

#include <string.h>

/* Names the framework whose layout the tensors have. That stays true when a file with no metadata
 * is added, and some loaders refuse a model without it. So it is dropped only if two inputs give it
 * different values. */
#define FORMAT "format"

static bool adopt_format(json_t **kept, const json_t *next, const struct dropped_metadata *dropped)
{
    json_t *format = json_object_get(next, FORMAT);
    if (!format || dropped->format || json_object_get(*kept, FORMAT))
        return true;
    if (!*kept)
        *kept = json_object();
    return json_object_set(*kept, FORMAT, format) == 0;
}

bool metadata_merge(json_t **kept, json_t *next, struct dropped_metadata *dropped)
{
    if (!adopt_format(kept, next, dropped))
        return false;

    const char *key;
    json_t *value;
    void *rest;
    json_object_foreach_safe(*kept, rest, key, value)
    {
        const json_t *other = json_object_get(next, key);
        bool is_format = strcmp(key, FORMAT) == 0;
        if (other ? json_equal(value, other) : is_format)
            continue;
        dropped->format |= is_format;
        name_list_add(&dropped->keys, key);
        json_object_del(*kept, key);
    }
    json_object_foreach(next, key, value)
    {
        if (!json_object_get(*kept, key))
            name_list_add(&dropped->keys, key);
    }

    if (json_object_size(*kept) == 0) {
        json_decref(*kept);
        *kept = nullptr;
    }
    return true;
}
