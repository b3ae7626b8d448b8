#include "service/observe/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "common/error.h"
#include "common/host.h"

enum { LIMITED_LINES_A_SECOND = 5 };

static _Atomic enum log_level last_level = LOG_LEVEL_INFO;

static struct {
    pthread_mutex_t lock;
    nanos second_ends;
    unsigned lines; /* in this second */
    unsigned long dropped;
} limiter = {.lock = PTHREAD_MUTEX_INITIALIZER};

void log_set_level(enum log_level level)
{
    last_level = level;
}

/* Keeps errno, so that a caller can log a failure and then act on it. */
[[gnu::format(printf, 3, 0)]] static void emit(enum log_level level, unsigned long dropped,
                                               const char *format, va_list args)
{
    int saved = errno;
    char text[2048], note[80] = "", stamp[32];
    vsnprintf(text, sizeof text, format, args);
    text_tame(text);
    if (dropped)
        snprintf(note, sizeof note, " (%lu lines about clients were dropped before this)", dropped);

    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03dZ %s: %s%s\n", stamp, (int)(now.tv_nsec / MILLISECOND),
            log_level_name(level), text, note);
    errno = saved;
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level > last_level)
        return;
    va_list args;
    va_start(args, format);
    emit(level, 0, format, args);
    va_end(args);
}

/* Whether a limited line may go out now, and if so how many were dropped before it. */
static bool limiter_admit(unsigned long *dropped)
{
    nanos now = clock_now();
    pthread_mutex_lock(&limiter.lock);
    if (now >= limiter.second_ends) {
        limiter.second_ends = now + SECOND;
        limiter.lines = 0;
    }
    bool admitted = limiter.lines < LIMITED_LINES_A_SECOND;
    *dropped = limiter.dropped;
    limiter.lines += admitted;
    limiter.dropped = admitted ? 0 : limiter.dropped + 1;
    pthread_mutex_unlock(&limiter.lock);
    return admitted;
}

void log_limited(enum log_level level, const char *format, ...)
{
    unsigned long dropped;
    if (level > last_level || !limiter_admit(&dropped))
        return;
    va_list args;
    va_start(args, format);
    emit(level, dropped, format, args);
    va_end(args);
}
