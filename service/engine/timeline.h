/* Where the devices report what they did and when, for a trace. Any thread may call these, and they
 * do nothing with a NULL timeline. */
#ifndef SERVICE_ENGINE_TIMELINE_H
#define SERVICE_ENGINE_TIMELINE_H

#include <stdatomic.h>

#include "common/host.h"

enum track_kind { TRACK_STREAM, TRACK_STAGING, TRACK_TOTALS };

struct track {
    int gpu;
    enum track_kind kind;
    unsigned index;
};

struct timeline {
    atomic_bool wanted; /* false once it is complete */
    void (*add_track)(struct timeline *timeline, struct track track);
    void (*add_span)(struct timeline *timeline, struct track track, const char *name, nanos start,
                     nanos end);
};

static inline bool timeline_wanted(const struct timeline *timeline)
{
    return timeline && timeline->wanted;
}

static inline void timeline_track(struct timeline *timeline, struct track track)
{
    if (timeline)
        timeline->add_track(timeline, track);
}

static inline void timeline_span(struct timeline *timeline, struct track track, const char *name,
                                 nanos start, nanos end)
{
    if (timeline)
        timeline->add_span(timeline, track, name, start, end);
}

#endif
