#include "client/cli/add/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "client/cli/add/path.h"
#include "client/cli/add/temporary.h"
#include "common/error.h"
#include "common/host.h"
#include "common/util.h"

#define DESCRIPTORS "/proc/self/fd"
#define ACL "system.posix_acl_access"

/* Writing through a mapping costs more, so it wins only with cores to spare. */
enum { MAPPING_CORES = 4 };

gpusum_status output_cannot_write(const char *path, gpusum_error *err)
{
    return FAIL(err, GPUSUM_SYSTEM, "%.400s: cannot write: %m", path);
}

/* Creates the file beside its target, since only a rename within one file system is atomic. */
static bool create(struct output *output, mode_t mode)
{
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", (int)path_folder_length(output->target),
             output->target);
    output->hidden = temporary_beside(output->target);
    if (!output->hidden)
        return false;
    if (access(DESCRIPTORS, X_OK) == 0)
        output->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    output->kind = output->fd >= 0 ? OUTPUT_NAMELESS : OUTPUT_HIDDEN;
    if (output->kind == OUTPUT_HIDDEN)
        output->fd = open(output->hidden, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    return output->fd >= 0;
}

/* Takes over the replaced file's owner, group and permissions, as far as this user and this file
 * system can. What cannot be kept leaves the file more private, never less. */
static void inherit_access(const struct output *output)
{
    const struct stat *old = &output->replaced;
    char acl[4 * KIB];
    ssize_t size = getxattr(output->target, ACL, acl, sizeof acl);
    bool same_group = fchown(output->fd, old->st_uid, old->st_gid) == 0 ||
                      fchown(output->fd, (uid_t)-1, old->st_gid) == 0;
    fremovexattr(output->fd, ACL); /* the folder's default */
    if (size > 0 && same_group)
        same_group = fsetxattr(output->fd, ACL, acl, (size_t)size, 0) == 0;
    fchmod(output->fd, old->st_mode & (same_group ? 0777 : 0707));
}

/* Writing to reserved space is also quicker, and spares ext4's flush on rename. */
static bool reserve(struct output *output, uint64_t size)
{
    if (fallocate(output->fd, 0, 0, (off_t)size) != 0)
        return errno != ENOSPC && errno != EDQUOT && errno != EFBIG;
    if (host_cores() >= MAPPING_CORES)
        mapped_file_open(&output->mapping, output->fd, size);
    return true;
}

static bool open_file(struct output *output, uint64_t size)
{
    bool replacing = S_ISREG(output->replaced.st_mode);
    if (replacing && access(output->path, W_OK) != 0)
        return false;
    if (!path_follow_links(output->target, output->path) ||
        !create(output, replacing ? 0600 : 0666))
        return false;
    if (replacing)
        inherit_access(output);
    return reserve(output, size);
}

/* When stdout is a file, /dev/stdout is a link to it; replacing that would cut off the shell. */
static bool names_stdout(const char *path)
{
    struct stat link, file, out;
    return strcmp(path, "-") == 0 ||
           (lstat(path, &link) == 0 && S_ISLNK(link.st_mode) && stat(path, &file) == 0 &&
            fstat(STDOUT_FILENO, &out) == 0 && same_file(&file, &out));
}

static void init(struct output *output, const char *path)
{
    *output = (struct output){
        .path = path, .fd = -1, .kind = OUTPUT_STREAM, .writing = PTHREAD_MUTEX_INITIALIZER};
    signal(SIGXFSZ, SIG_IGN); /* EFBIG instead, which gets a message */
}

gpusum_status output_open_beside(struct output *output, const char *path, const char *neighbour,
                                 uint64_t size, gpusum_error *err)
{
    init(output, path);
    snprintf(output->target, sizeof output->target, "%s", neighbour);
    return create(output, 0666) && reserve(output, size) ? GPUSUM_OK
                                                         : output_cannot_write(path, err);
}

gpusum_status output_open(struct output *output, const char *path, uint64_t size, gpusum_error *err)
{
    init(output, path);
    if (names_stdout(path))
        output->fd = dup(STDOUT_FILENO);
    else if (stat(path, &output->replaced) == 0 ? S_ISREG(output->replaced.st_mode)
                                                : errno == ENOENT)
        return open_file(output, size) ? GPUSUM_OK : output_cannot_write(output->path, err);
    else
        output->fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (output->fd < 0)
        return output_cannot_write(output->path, err);
    if (isatty(output->fd))
        return FAIL(err, GPUSUM_INVALID, "%.400s: is a terminal, and the result is binary", path);
    return GPUSUM_OK;
}

/* write() that waits even on a non-blocking pipe. Other processes share that flag, so it is not
 * cleared. */
static ssize_t write_waiting(int fd, const void *from, size_t bytes)
{
    for (;;) {
        ssize_t put = write(fd, from, bytes);
        if (put >= 0 || errno != EAGAIN)
            return put;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1) < 0 && errno != EINTR)
            return -1;
    }
}

gpusum_status output_write(struct output *output, const void *from, uint64_t offset, size_t bytes,
                           gpusum_error *err)
{
    /* write() is cheaper than the mapping, but only one thread at a time can be in it. */
    if (pthread_mutex_trylock(&output->writing) != 0) {
        if (mapped_file_write(&output->mapping, from, offset, bytes))
            return GPUSUM_OK;
        pthread_mutex_lock(&output->writing);
    }
    gpusum_status status = GPUSUM_OK;
    for (size_t done = 0; done < bytes && !status;) {
        const char *rest = (const char *)from + done;
        ssize_t put = output->kind == OUTPUT_STREAM
                          ? write_waiting(output->fd, rest, bytes - done)
                          : pwrite(output->fd, rest, bytes - done, (off_t)(offset + done));
        if (put < 0)
            status = output_cannot_write(output->path, err);
        done += (size_t)put;
    }
    pthread_mutex_unlock(&output->writing);
    return status;
}

static bool give_name(const struct output *output)
{
    if (output->kind == OUTPUT_NAMELESS) {
        char self[32];
        snprintf(self, sizeof self, DESCRIPTORS "/%d", output->fd);
        if (linkat(AT_FDCWD, self, AT_FDCWD, output->target, AT_SYMLINK_FOLLOW) == 0)
            return true;
        /* A link cannot replace a file. */
        if (errno != EEXIST ||
            linkat(AT_FDCWD, self, AT_FDCWD, output->hidden, AT_SYMLINK_FOLLOW) != 0)
            return false;
    }
    return rename(output->hidden, output->target) == 0;
}

gpusum_status output_commit(struct output *output, bool durable, gpusum_error *err)
{
    if (output->kind == OUTPUT_STREAM)
        return GPUSUM_OK;
    mapped_file_close(&output->mapping);
    /* Network file systems report a failed write only on close(). */
    int duplicate = dup(output->fd);
    if (duplicate < 0 || close(duplicate) != 0 || (durable && fsync(output->fd) != 0) ||
        !give_name(output))
        return output_cannot_write(output->path, err);
    return GPUSUM_OK;
}

void output_close(struct output *output)
{
    mapped_file_close(&output->mapping);
    close_if_open(output->fd);
    if (output->hidden)
        unlink(output->hidden);
}
