#include "client/lib/interruption.h"

constexpr nanos INTERVAL = 100 * MILLISECOND;

static thread_local nanos due;

nanos interruption_due(const struct settings *settings)
{
    return settings->interrupted ? due : NEVER;
}

bool interruption_wanted(const struct settings *settings)
{
    if (!settings->interrupted || clock_now() < due)
        return false;
    due = clock_now() + INTERVAL; /* first, so that the answerer's own calls do not ask at once */
    if (!settings->interrupted(settings->context))
        return false;
    due = 0;
    return true;
}
