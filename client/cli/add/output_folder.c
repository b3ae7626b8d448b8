#include "client/cli/add/output_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/add/path.h"
#include "client/cli/add/temporary.h"
#include "common/error.h"

static bool is_empty(DIR *listing)
{
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return false;
    return true;
}

/* A mount point cannot be replaced. Replacing the working folder would leave the user's shell in a
 * deleted one. */
static bool is_in_use(const char *path, const struct stat *folder)
{
    struct statx facts;
    struct stat here;
    return (statx(AT_FDCWD, path, 0, 0, &facts) == 0 &&
            (facts.stx_attributes & STATX_ATTR_MOUNT_ROOT)) ||
           (stat(".", &here) == 0 && same_file(&here, folder));
}

static gpusum_status check_replaceable(struct output_folder *folder, DIR *listing,
                                       gpusum_error *err)
{
    struct stat found;
    /* NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): glibc's dirfd cannot fail. */
    if (fstat(dirfd(listing), &found) != 0 || !realpath(folder->path, folder->target))
        return output_cannot_write(folder->path, err);
    if (!is_empty(listing))
        return FAIL(err, GPUSUM_INVALID,
                    "%.300s: the folder is not empty, and a model replaces no folder that holds "
                    "files; remove it, or name another",
                    folder->path);
    if (is_in_use(folder->target, &found))
        return FAIL(err, GPUSUM_INVALID,
                    "%.300s: is a mount point or the working folder; name a new folder inside it",
                    folder->path);
    folder->replaced_mode = found.st_mode;
    return GPUSUM_OK;
}

static bool find_new_target(struct output_folder *folder)
{
    size_t length = strlen(folder->path);
    while (length > 1 && folder->path[length - 1] == '/')
        length--;
    char *bare = strndup(folder->path, length);
    bool found = bare && path_follow_links(folder->target, bare);
    free(bare);
    return found;
}

gpusum_status output_folder_open(struct output_folder *folder, const char *path, gpusum_error *err)
{
    *folder = (struct output_folder){.path = path};
    DIR *listing = opendir(path);
    if (!listing)
        return errno == ENOENT && find_new_target(folder) ? GPUSUM_OK
                                                          : output_cannot_write(path, err);
    gpusum_status status = check_replaceable(folder, listing, err);
    closedir(listing);
    return status;
}

gpusum_status output_folder_open_file(const struct output_folder *folder, struct output *file,
                                      uint64_t size, gpusum_error *err)
{
    return output_open_beside(file, folder->path, folder->target, size, err);
}

/* The path of `name` in the hidden folder, which the first call creates. NULL on a failure. */
static const char *path_inside(struct output_folder *folder, const char *name)
{
    if (!folder->hidden) {
        folder->hidden = temporary_beside(folder->target);
        if (!folder->hidden || mkdir(folder->hidden, folder->replaced_mode ? 0700 : 0777) != 0)
            return nullptr;
    }
    return temporary_inside(folder->hidden, name);
}

gpusum_status output_folder_add_file(struct output_folder *folder, struct output *file,
                                     const char *name, gpusum_error *err)
{
    const char *path = path_inside(folder, name);
    if (!path || !path_follow_links(file->target, path))
        return output_cannot_write(folder->path, err);
    return output_commit(file, false, err);
}

gpusum_status output_folder_add_text(struct output_folder *folder, const char *name,
                                     const char *text, size_t size, gpusum_error *err)
{
    struct output file;
    gpusum_status status = output_folder_open_file(folder, &file, size, err);
    if (!status)
        status = output_write(&file, text, 0, size, err);
    if (!status)
        status = output_folder_add_file(folder, &file, name, err);
    output_close(&file);
    return status;
}

gpusum_status output_folder_add_subfolder(struct output_folder *folder, const char *name,
                                          gpusum_error *err)
{
    const char *path = path_inside(folder, name);
    return path && mkdir(path, 0777) == 0 ? GPUSUM_OK : output_cannot_write(folder->path, err);
}

gpusum_status output_folder_commit(const struct output_folder *folder, gpusum_error *err)
{
    /* The rename fails if the folder that it would replace has gained a file. */
    if ((folder->replaced_mode && chmod(folder->hidden, folder->replaced_mode & ALLPERMS) != 0) ||
        rename(folder->hidden, folder->target) != 0)
        return output_cannot_write(folder->path, err);
    return GPUSUM_OK;
}

void output_folder_close(const struct output_folder *folder)
{
    if (folder->hidden)
        temporary_remove_all();
}
