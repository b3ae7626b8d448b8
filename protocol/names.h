/* Look-ups in the lists of gpusum_types.h. */
#ifndef PROTOCOL_NAMES_H
#define PROTOCOL_NAMES_H

#include <stddef.h>

#include <gpusum_types.h>

enum type_kind { TYPE_SIGNED, TYPE_UNSIGNED, TYPE_FLOAT };

/* Types are numbered 1 to TYPE_COUNT, and statuses 0 to STATUS_COUNT - 1. */
#define NAMES_COUNT(...) +1 /* NOLINT(bugprone-macro-parentheses) */
enum { TYPE_COUNT = GPUSUM_TYPES(NAMES_COUNT), STATUS_COUNT = GPUSUM_STATUSES(NAMES_COUNT) };

/* " i8 u8 ... f64", for messages. */
#define NAMES_TYPE(NAME, number, name, bytes, kind) " " #name
#define TYPE_NAMES GPUSUM_TYPES(NAMES_TYPE)

static inline bool type_valid(unsigned number)
{
    return number >= 1 && number <= TYPE_COUNT;
}

/* These take valid types only. */
const char *type_name(gpusum_type type);
enum type_kind type_kind(gpusum_type type);

static inline size_t type_size(gpusum_type type)
{
#define NAMES_SIZE(NAME, number, name, bytes, kind) (bytes),
    static const unsigned char sizes[] = {0, GPUSUM_TYPES(NAMES_SIZE)};
    return sizes[type];
}

/* The name that NumPy and PyTorch use, such as "uint16" or "bfloat16". */
struct type_long_name {
    char text[16];
};
struct type_long_name type_long_name(gpusum_type type);

/* Finds a type by its name or its long name, or as "half", "fp16" and their like, in either case.
 * Names whose size depends on who says them, such as "float" or NumPy's "u2", are not taken. */
bool type_parse(const char *name, gpusum_type *type);

/* A bit for each type in the set. */
typedef unsigned type_set;

static inline type_set type_set_of(gpusum_type type)
{
    return 1U << type;
}

bool type_set_has_float(type_set set);

/* Whether every value of `type` is one of `holder` too. */
bool type_holds(gpusum_type holder, gpusum_type type);

/* NumPy's promotion of a set that is not empty: the first type that holds them all, or else f64. */
gpusum_type type_promote(type_set set);

const char *status_name(gpusum_status status);

#endif
