/* A result that is a folder, and appears whole or not at all.
 *
 * Its large files are written beside it, like any output. Then they and the small files are put in
 * a hidden folder, which is renamed. It replaces nothing but an empty folder, so it can delete no
 * one's files and mix with no earlier result. */
#ifndef CLIENT_CLI_ADD_OUTPUT_FOLDER_H
#define CLIENT_CLI_ADD_OUTPUT_FOLDER_H

#include "client/cli/add/output.h"

struct output_folder {
    const char *path;      /* as the user gave it */
    char target[PATH_MAX]; /* the same past any symbolic links */
    const char *hidden;    /* NULL until something is put in it */
    mode_t replaced_mode;  /* of the empty folder that is there now, or 0 */
};

/* Checks that the folder can take its name. The caller closes it, after a failure too. */
gpusum_status output_folder_open(struct output_folder *folder, const char *path, gpusum_error *err);

/* As output_open, for a file that is to go in the folder. */
gpusum_status output_folder_open_file(const struct output_folder *folder, struct output *file,
                                      uint64_t size, gpusum_error *err);

/* In place of output_commit. `name` may be in a subfolder that has been added. */
gpusum_status output_folder_add_file(struct output_folder *folder, struct output *file,
                                     const char *name, gpusum_error *err);

/* Adds a file that holds `text`. */
gpusum_status output_folder_add_text(struct output_folder *folder, const char *name,
                                     const char *text, size_t size, gpusum_error *err);

gpusum_status output_folder_add_subfolder(struct output_folder *folder, const char *name,
                                          gpusum_error *err);

/* Gives the folder its name. Something must have been added. */
gpusum_status output_folder_commit(const struct output_folder *folder, gpusum_error *err);

/* Discards whatever was not committed. A zeroed folder is allowed. */
void output_folder_close(const struct output_folder *folder);

#endif
