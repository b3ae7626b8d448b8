/* Shorthands for files and their names. */
#ifndef CLIENT_CLI_ADD_PATH_H
#define CLIENT_CLI_ADD_PATH_H

#include <limits.h>
#include <stddef.h>
#include <sys/stat.h>

/* The length of `path` up to and including its last slash. */
size_t path_folder_length(const char *path);

/* "folder/name", which the caller frees; or NULL when out of memory. */
char *path_join(const char *folder, const char *name);

/* Whether `path` is a folder, or a link to one. */
bool path_is_folder(const char *path);

/* Unlike realpath(), this also follows a link to a file that does not exist yet. False with errno
 * set on a failure. */
bool path_follow_links(char target[PATH_MAX], const char *path);

static inline bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
