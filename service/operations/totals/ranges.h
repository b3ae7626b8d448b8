/* Which bytes of a push have come. */
#ifndef SERVICE_OPERATIONS_TOTALS_RANGES_H
#define SERVICE_OPERATIONS_TOTALS_RANGES_H

#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
};

/* In order, with gaps between them. Starts zeroed; the owner frees `items`. */
struct ranges {
    struct range *items;
    size_t count;
};

/* The first byte from `start` on that is in none of them. */
uint64_t ranges_first_gap(const struct ranges *ranges, uint64_t start);

/* False if out of memory, or if there would be thousands of gaps. */
bool ranges_add(struct ranges *ranges, struct range range);

#endif
