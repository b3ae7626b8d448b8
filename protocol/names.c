#include "protocol/names.h"

#include <string.h>

static const struct {
    const char *name;
    size_t size;
    enum type_kind kind;
} types[] = {
#define X(NAME, number, name, bytes, kind) [number] = {#name, bytes, TYPE_##kind},
    GPUSUM_TYPES(X)
#undef X
};

bool type_valid(unsigned number)
{
    return number >= 1 && number <= TYPE_COUNT;
}

const char *type_name(gpusum_type type)
{
    return types[type].name;
}

size_t type_size(gpusum_type type)
{
    return types[type].size;
}

enum type_kind type_kind(gpusum_type type)
{
    return types[type].kind;
}

bool type_parse(const char *name, gpusum_type *type)
{
    for (*type = 1; type_valid(*type); ++*type)
        if (strcmp(name, types[*type].name) == 0)
            return true;
    return false;
}

const char *status_name(gpusum_status status)
{
    static const char *const names[] = {
#define X(NAME, number, name) [number] = #name,
        GPUSUM_STATUSES(X)
#undef X
    };
    return (unsigned)status < STATUS_COUNT ? names[status] : "unknown";
}
