/* Names for unfinished files and folders. The signals that usually end the command first remove
 * whatever has such a name. Nothing else has one, so that is always safe.
 *
 * One thread makes the names, and they last as long as the process. Making a name creates nothing.
 * Both ways to make one return NULL with errno set on a failure. */
#ifndef CLIENT_CLI_ADD_TEMPORARY_H
#define CLIENT_CLI_ADD_TEMPORARY_H

/* A hidden name in the folder that holds `path`. */
const char *temporary_beside(const char *path);

/* `name` inside `folder`, which itself has a temporary name. */
const char *temporary_inside(const char *folder, const char *name);

/* Removes whatever has a temporary name. */
void temporary_remove_all(void);

#endif
