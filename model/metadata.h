/* The result's metadata: what every input says alike. Anything else, such as a hash or a step
 * count, describes one input and would be untrue of the sum. */
#ifndef MODEL_METADATA_H
#define MODEL_METADATA_H

#include <jansson.h>

#include "model/name_list.h"

/* Start with it zeroed. */
struct dropped_metadata {
    struct name_list keys;
    bool format; /* the key "format" is among them */
};

/* Leaves in `*kept` what `next` agrees with. Each is a map of strings, or NULL for none. False when
 * out of memory. */
bool metadata_merge(json_t **kept, json_t *next, struct dropped_metadata *dropped);

#endif
