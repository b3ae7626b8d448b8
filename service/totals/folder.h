/* The folder in which a worker keeps its totals between two runs. It is named after the worker's
 * endpoints, and locked while the worker runs. Files are named by a hash, since a total's name is
 * its user's text:
 *
 *   HASH.name     holds the name, for as long as the total exists
 *   HASH.saving   is being written by a worker that is stopping
 *   HASH.saved    is whole, and on the disk. It is removed before the total is used again, so that
 *                 it can never come back after a crash
 *   HASH.damaged  could not be loaded, and is left for the operator
 *
 * So a name with no saved file beside it is that of a total that has been lost. */
#ifndef SERVICE_TOTALS_FOLDER_H
#define SERVICE_TOTALS_FOLDER_H

#include <limits.h>

#include "service/totals/total.h"

struct folder {
    bool wanted; /* totals.save */
    char path[PATH_MAX];
    int fd;               /* -1 until it exists */
    gpusum_error trouble; /* why it cannot be used, if so */
};

/* Opens it if it exists. One that cannot be opened is no failure until a total is created. */
void folder_open(struct folder *folder, const struct config *config);
void folder_close(struct folder *folder);

/* Appends the saved totals and then the lost ones to `totals`, and keeps the saved files. After a
 * failure the worker must not start: some total may be sound, and is not loaded. */
gpusum_status folder_load(struct folder *folder, struct total_commons *commons, struct link *totals,
                          gpusum_error *err);

/* Removes the saved files of these totals for good. */
gpusum_status folder_forget_saved(struct folder *folder, const struct link *totals,
                                  gpusum_error *err);

/* Notes that a total exists, and makes the folder if need be. */
gpusum_status folder_add(struct folder *folder, const char *name, gpusum_error *err);
void folder_remove(struct folder *folder, const char *name);

gpusum_status folder_save(struct folder *folder, const struct total *total, gpusum_error *err);

#endif
