/* Small text files, as any editor saves them. */
#ifndef COMMON_TEXTFILE_H
#define COMMON_TEXTFILE_H

#include <stddef.h>

#include <gpusum_types.h>

/* Reads a file of at most `limit` bytes into a string that the caller frees. The string has no
 * byte order mark, and its line ends are '\n'. */
gpusum_status textfile_read(const char *path, size_t limit, char **text, gpusum_error *err);

#endif
