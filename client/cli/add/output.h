/* The result's file, which appears whole or not at all.
 *
 * It is written under no name where the file system allows that, so that not even SIGKILL leaves
 * anything behind, and otherwise under a hidden one that the usual signals remove. Devices and
 * pipes cannot be replaced, and are written directly. */
#ifndef CLIENT_CLI_ADD_OUTPUT_H
#define CLIENT_CLI_ADD_OUTPUT_H

#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>

#include <gpusum_types.h>

#include "client/cli/add/mapped_file.h"

struct output {
    const char *path;      /* as the user gave it */
    char target[PATH_MAX]; /* the same past any symbolic links */
    const char *hidden;    /* its name while it is unfinished, if it needs one */
    int fd;
    enum {
        OUTPUT_NAMELESS,
        OUTPUT_HIDDEN,
        OUTPUT_STREAM, /* its writes must come in order */
    } kind;
    struct stat replaced; /* the file that is there now, or zeros */
    pthread_mutex_t writing;
    struct mapped_file mapping;
};

/* "-" is stdout. Reserves `size` bytes, so that a full disk shows at once. The caller closes the
 * output, after a failure too. */
gpusum_status output_open(struct output *output, const char *path, uint64_t size,
                          gpusum_error *err);

/* The same for a new file whose folder does not exist yet, but will be beside `neighbour`. `path`
 * is only for messages. The caller sets `target` before it commits. */
gpusum_status output_open_beside(struct output *output, const char *path, const char *neighbour,
                                 uint64_t size, gpusum_error *err);

/* Any number of threads may write. */
gpusum_status output_write(struct output *output, const void *from, uint64_t offset, size_t bytes,
                           gpusum_error *err);

/* Gives the file its name. With `durable`, the data reaches the disk first. */
gpusum_status output_commit(struct output *output, bool durable, gpusum_error *err);

/* Discards whatever was not committed. */
void output_close(struct output *output);

/* Puts errno into words. */
gpusum_status output_cannot_write(const char *path, gpusum_error *err);

#endif
