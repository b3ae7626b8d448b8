/* Tells whether a file was written while it was being read, so that a sum could mix old data and
 * new.
 *
 * It compares the file's ctime. Every write sets that, and unlike the mtime, `cp -p` cannot put it
 * back. A change of name, links or permissions sets it too, and cannot be told from a write. */
#ifndef CLIENT_CLI_ADD_CHANGES_H
#define CLIENT_CLI_ADD_CHANGES_H

#include <sys/stat.h>

/* Call it before reading the regular file `fd`. Fills `seen`, and sees to it that later writes give
 * the file another ctime. False with errno set on a failure. */
bool changes_watch(int fd, struct stat *seen);

/* Whether `fd` is not the file that was seen, or has changed since. */
bool changes_found(int fd, const struct stat *seen);

#endif
