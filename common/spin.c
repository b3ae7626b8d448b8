#include "common/spin.h"

#include <sched.h>

#include "common/util.h"

/* After a yield that took this long, spins are skipped for so many times as long. */
constexpr nanos CORE_WAS_TAKEN = 500 * MICROSECOND;
constexpr nanos LONGEST_SKIP = 100 * MILLISECOND;
enum { SKIP_FACTOR = 10 };

bool spin_until(struct spinner *spinner, bool (*ready)(const void *arg), const void *arg)
{
    nanos now = spinner->began_at = clock_now();
    if (spinner->waits_are_long || now < spinner->skip_until)
        return ready(arg);
    while (!ready(arg)) {
        if (now - spinner->began_at > LONGEST_SPIN)
            return false;
        nanos before = now;
        sched_yield();
        now = clock_now();
        if (now - before > CORE_WAS_TAKEN)
            spinner->skip_until = now + MIN(SKIP_FACTOR * (now - before), LONGEST_SKIP);
    }
    return true;
}

void spin_woke(struct spinner *spinner)
{
    spinner->waits_are_long = clock_now() - spinner->began_at > LONGEST_SPIN;
}
