/* One line an event on stderr. Any thread may log. Control characters in a line become '?'. */
#ifndef SERVICE_OBSERVE_LOG_H
#define SERVICE_OBSERVE_LOG_H

#include "service/config/log_level.h"

/* Lines of a later level than this are dropped. */
void log_set_level(enum log_level level);

/* %m works in both. */
[[gnu::format(printf, 2, 3)]] void log_line(enum log_level level, const char *format, ...);

/* For events that a client can cause. Together they get a few lines a second; the next line that
 * gets through says how many were dropped. */
[[gnu::format(printf, 2, 3)]] void log_limited(enum log_level level, const char *format, ...);

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)

#endif
