/* Errors travel as a status and a message in a gpusum_error that the caller supplies. */
#ifndef COMMON_ERROR_H
#define COMMON_ERROR_H

#include <gpusum_types.h>

/* Fills `err` unless it is NULL. Control characters become '?', so a message that quotes outside
 * text stays one harmless line. Arguments may point into `err` itself, and %m works. */
[[gnu::format(printf, 3, 4)]] void error_set(gpusum_error *err, gpusum_status status,
                                             const char *format, ...);

/* error_set as an expression whose value is the status: `return FAIL(err, GPUSUM_INVALID, ...)`. */
#define FAIL(err, status, ...) (error_set(err, status, __VA_ARGS__), (status))

/* Marks `err` as GPUSUM_OK unless it is NULL, and returns GPUSUM_OK. */
gpusum_status error_clear(gpusum_error *err);

/* Replaces each control character in `text` with '?'. */
void text_tame(char *text);

#endif
