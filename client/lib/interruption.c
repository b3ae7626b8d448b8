#include "client/lib/interruption.h"

#define INTERVAL (100 * MILLISECOND)

static _Thread_local nanos due;

nanos interruption_due(const struct settings *settings)
{
    return settings->interrupted ? due : NEVER;
}

bool interruption_wanted(const struct settings *settings)
{
    if (!settings->interrupted || clock_now() < due)
        return false;
    bool wanted = settings->interrupted(settings->context);
    due = wanted ? 0 : clock_now() + INTERVAL;
    return wanted;
}
