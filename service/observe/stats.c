#include "service/observe/stats.h"

#include "protocol/wire.h"

static const char *name_of_status(unsigned status)
{
    return wire_carries_status(status) ? status_name(status) : nullptr;
}

static const char *name_of_reason(unsigned reason)
{
    static const char *const names[] = {
#define X(NAME, name) #name,
        DROP_REASONS(X)
#undef X
    };
    return names[reason];
}

const struct labelled_counts stats_by_status = {"status", STATUS_COUNT, name_of_status,
                                                offsetof(struct stats, requests)};
const struct labelled_counts stats_by_reason = {"reason", DROP_REASON_COUNT, name_of_reason,
                                                offsetof(struct stats, drops)};

uint64_t stats_count(const struct stats *stats, const struct labelled_counts *counts,
                     unsigned index)
{
    return ((const atomic_uint_fast64_t *)((const char *)stats + counts->offset))[index];
}
