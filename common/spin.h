/* Waits briefly without sleeping, since a sleep and its wake-up take longer than a small sum.
 *
 * A spin yields its core at every turn, and lasts LONGEST_SPIN at most. It is skipped while
 * waits have been outlasting that, so an idle thread uses no CPU. It is also skipped while other
 * threads keep the core for long, since a thread that sleeps gets the core back sooner. */
#ifndef COMMON_SPIN_H
#define COMMON_SPIN_H

#include "common/host.h"

/* A sum that outlasts this pays for three wake-ups, about 100 us in all. A shorter spin would make
 * that a large step in its time. */
constexpr nanos LONGEST_SPIN = 500 * MICROSECOND;

/* What one place where a thread waits has learnt. Start with it zeroed. */
struct spinner {
    nanos began_at, skip_until;
    bool waits_are_long;
};

/* True once `ready(arg)` is. After false the caller sleeps, and then calls spin_woke. */
bool spin_until(struct spinner *spinner, bool (*ready)(const void *arg), const void *arg);
void spin_woke(struct spinner *spinner);

#endif
