#include "protocol/names.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    enum type_kind kind;
} types[] = {
#define X(NAME, number, name, bytes, kind) [number] = {#name, TYPE_##kind},
    GPUSUM_TYPES(X)
#undef X
};

const char *type_name(gpusum_type type)
{
    return types[type].name;
}

enum type_kind type_kind(gpusum_type type)
{
    return types[type].kind;
}

struct type_long_name type_long_name(gpusum_type type)
{
    static const char *const kinds[] = {
        [TYPE_SIGNED] = "int", [TYPE_UNSIGNED] = "uint", [TYPE_FLOAT] = "float"};
    struct type_long_name name;
    snprintf(name.text, sizeof name.text, "%s%s%u", type == GPUSUM_BF16 ? "b" : "",
             kinds[type_kind(type)], (unsigned)(8 * type_size(type)));
    return name;
}

static bool is_called(gpusum_type type, const char *name)
{
    static const char *const aliases[TYPE_COUNT + 1][2] = {
        [GPUSUM_F16] = {"fp16", "half"},
        [GPUSUM_F32] = {"fp32", "single"},
        [GPUSUM_F64] = {"fp64", "double"},
    };
    const struct type_long_name long_name = type_long_name(type);
    const char *const names[] = {type_name(type), long_name.text, aliases[type][0],
                                 aliases[type][1], nullptr};
    for (const char *const *known = names; *known; known++)
        if (strcasecmp(name, *known) == 0)
            return true;
    return false;
}

bool type_parse(const char *name, gpusum_type *type)
{
    for (*type = 1; type_valid(*type); ++*type)
        if (is_called(*type, name))
            return true;
    return false;
}

bool type_set_has_float(type_set set)
{
#define X(NAME, number, name, bytes, kind) | (TYPE_##kind == TYPE_FLOAT ? type_set_of(number) : 0)
    return set & (0 GPUSUM_TYPES(X));
#undef X
}

bool type_holds(gpusum_type holder, gpusum_type type)
{
    if (type_size(holder) <= type_size(type))
        return holder == type;
    return type_kind(holder) == TYPE_FLOAT || type_kind(type) == TYPE_UNSIGNED ||
           type_kind(holder) == type_kind(type);
}

static bool holds_all(gpusum_type holder, type_set set)
{
    for (gpusum_type type = 1; type_valid(type); type++)
        if ((set & type_set_of(type)) && !type_holds(holder, type))
            return false;
    return true;
}

gpusum_type type_promote(type_set set)
{
    gpusum_type holder = 1;
    while (holder != GPUSUM_F64 && !holds_all(holder, set))
        holder++;
    return holder;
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
