#include "protocol/phrases.h"

#include <inttypes.h>
#include <stdio.h>

#include <gpusum_types.h>

struct phrase name_phrase(const char *name)
{
    struct phrase phrase = {"the array"};
    if (name)
        snprintf(phrase.text, sizeof phrase.text, "tensor '%.150s'", name);
    return phrase;
}

struct phrase shape_phrase(const uint64_t *shape, unsigned rank)
{
    struct phrase phrase = {"["};
    char *at = phrase.text + 1;
    const char *full = phrase.text + sizeof phrase.text - sizeof ", 18446744073709551615, ...]";
    unsigned axis = 0;
    for (; axis < rank && at < full; axis++)
        at += sprintf(at, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    sprintf(at, "%s]", axis < rank ? ", ..." : "");
    return phrase;
}

struct element_phrase element_phrase(const char *name, const uint64_t *shape, unsigned rank,
                                     uint64_t element)
{
    struct element_phrase phrase;
    char *at = phrase.text + sprintf(phrase.text, "element %" PRIu64, element);
    uint64_t index[GPUSUM_MAX_RANK];
    for (unsigned axis = rank; axis--; element /= shape[axis])
        index[axis] = element % shape[axis];
    if (rank > 1)
        at += sprintf(at, " (at %s)", shape_phrase(index, rank).text);
    if (name)
        sprintf(at, " of %s", name_phrase(name).text);
    return phrase;
}
