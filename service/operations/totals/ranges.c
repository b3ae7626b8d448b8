#include "service/operations/totals/ranges.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"

enum { MOST_RANGES = 16384 };

/* The first that ends at `offset` or later. */
static size_t first_reaching(const struct ranges *ranges, uint64_t offset)
{
    size_t index = 0;
    while (index < ranges->count && ranges->items[index].end < offset)
        index++;
    return index;
}

uint64_t ranges_first_gap(const struct ranges *ranges, uint64_t start)
{
    size_t index = first_reaching(ranges, start);
    bool within = index < ranges->count && ranges->items[index].start <= start;
    return within ? ranges->items[index].end : start;
}

bool ranges_add(struct ranges *ranges, struct range range)
{
    size_t first = first_reaching(ranges, range.start), last = first;
    for (; last < ranges->count && ranges->items[last].start <= range.end; last++)
        range = (struct range){MIN(range.start, ranges->items[last].start),
                               MAX(range.end, ranges->items[last].end)};
    if (first == last) { /* it touches none */
        struct range *items = ranges->count < MOST_RANGES
                                  ? reallocarray(ranges->items, ranges->count + 1, sizeof range)
                                  : nullptr;
        if (!items)
            return false;
        ranges->items = items;
    }
    memmove(&ranges->items[first + 1], &ranges->items[last], (ranges->count - last) * sizeof range);
    ranges->items[first] = range;
    ranges->count = ranges->count + 1 - (last - first);
    return true;
}
