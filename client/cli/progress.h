/* A progress bar on stderr. It shows only if that is a terminal. */
#ifndef CLIENT_CLI_PROGRESS_H
#define CLIENT_CLI_PROGRESS_H

#include "common/host.h"

constexpr nanos PROGRESS_INTERVAL = 100 * MILLISECOND; /* between two drawings */

struct progress {
    bool shown;
    const char *verb;
    uint64_t bytes; /* of all the work */
    nanos began;
};

struct progress progress_begin(const char *verb, uint64_t bytes);
void progress_draw(const struct progress *bar, double fraction);

/* Wipes the bar. */
void progress_end(const struct progress *bar);

#endif
