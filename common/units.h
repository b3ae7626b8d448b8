/* Sizes and times as people write them. Case and blanks round the unit are of no account. */
#ifndef COMMON_UNITS_H
#define COMMON_UNITS_H

#include <stddef.h>

#include "common/host.h"

/* "4096", "64KiB", "4M", "1.5 gb". K, M, G and T are powers of 1,024 however they are spelt. */
bool size_parse(const char *text, size_t *bytes);

/* "500ms", "1.5s", "2min". The unit is required: ns, us, ms, s, min or h. */
bool time_parse(const char *text, nanos *time);

/* Returned by value, so that `size_format(bytes).text` can be an argument. */
struct unit_text {
    char text[24];
};

/* Exact, in the largest unit that gives a whole number: "4MiB", "1536KiB", "1001B", "30s". */
struct unit_text size_format(size_t bytes);
struct unit_text time_format(nanos time);

#endif
