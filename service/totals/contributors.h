/* The names under which a total has been pushed to, within totals.contributors. */
#ifndef SERVICE_TOTALS_CONTRIBUTORS_H
#define SERVICE_TOTALS_CONTRIBUTORS_H

#include "service/observe/stats.h"

/* Starts zeroed but for `stats`. */
struct contributors {
    struct totals_stats *stats;
    atomic_size_t count;
    char *names; /* end to end with their terminators, in order of arrival */
    size_t size, room;
    void *tree;
};

bool contributors_have(const struct contributors *contributors, const char *name);

/* Takes a name that it does not have. False if out of memory. */
bool contributors_add(struct contributors *contributors, const char *name);

/* "'a', 'b' and 7 more", or "" if there are none. */
struct contributors_text {
    char text[320];
} contributors_text(const struct contributors *contributors);

void contributors_free(struct contributors *contributors);

#endif
