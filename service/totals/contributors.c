#include "service/totals/contributors.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/compare.h"

/* What the tree takes for each name, beside its copy. */
enum { TREE_BYTES = 64 };

/* With the tree's copies, and with `names` as large as doubling can have left it. */
static size_t host_bytes(size_t count, size_t size)
{
    return count * TREE_BYTES + 3 * size;
}

bool contributors_have(const struct contributors *contributors, const char *name)
{
    return tfind(name, &contributors->tree, compare_texts);
}

bool contributors_add(struct contributors *contributors, const char *name)
{
    size_t size = strlen(name) + 1;
    if (contributors->size + size > contributors->room) {
        size_t room = 2 * (contributors->size + size);
        char *names = realloc(contributors->names, room);
        if (!names)
            return false;
        contributors->names = names;
        contributors->room = room;
    }
    char *copy = strdup(name);
    if (!copy || !tsearch(copy, &contributors->tree, compare_texts)) {
        free(copy);
        return false;
    }
    memcpy(contributors->names + contributors->size, name, size);
    contributors->size += size;
    contributors->count++;
    contributors->stats->contributors.used++;
    contributors->stats->host_bytes += host_bytes(1, size);
    return true;
}

struct contributors_text contributors_text(const struct contributors *contributors)
{
    struct contributors_text list = {""};
    char *at = list.text;
    const char *full = list.text + sizeof list.text - sizeof ", '' and 18446744073709551615 more";
    const char *name = contributors->names;
    size_t named = 0;
    for (; named < contributors->count && at + strlen(name) < full; name += strlen(name) + 1)
        at += sprintf(at, "%s'%s'", named++ ? ", " : "", name);
    if (named < contributors->count)
        sprintf(at, " and %zu more", contributors->count - named);
    return list;
}

void contributors_free(struct contributors *contributors)
{
    tdestroy(contributors->tree, free);
    free(contributors->names);
    contributors->stats->contributors.used -= contributors->count;
    contributors->stats->host_bytes -= host_bytes(contributors->count, contributors->size);
}
