#include "service/transport/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/packet.h"
#include "common/random.h"
#include "protocol/wire.h"
#include "service/config/address.h"

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

static gpusum_status listen_tcp(struct listener *listener, const struct address *address,
                                gpusum_error *err)
{
    listener->fd = address_bind(address, true);
    return listener->fd < 0 ? FAIL(err, GPUSUM_SYSTEM, "%m") : GPUSUM_OK;
}

/* Removes a socket that a dead process left. Anything else at the path is an error. */
static gpusum_status clear_path(const struct sockaddr_un *address, int type, gpusum_error *err)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file))
        return errno == ENOENT ? GPUSUM_OK : FAIL(err, GPUSUM_SYSTEM, "%s: %m", path);
    if (!S_ISSOCK(file.st_mode))
        return FAIL(err, GPUSUM_SYSTEM, "%s exists and is not a socket", path);

    int probe = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    bool dead = probe >= 0 && connect(probe, (const struct sockaddr *)address, sizeof *address) &&
                errno == ECONNREFUSED;
    close_if_open(probe);
    if (!dead)
        return FAIL(err, GPUSUM_SYSTEM, "%s is in use by another program", path);
    return unlink(path) ? FAIL(err, GPUSUM_SYSTEM, "cannot remove %s: %m", path) : GPUSUM_OK;
}

/* Sets `*bound` to the socket once its file exists. */
static gpusum_status listen_unix(const char *path, const char *suffix, int type, mode_t mode,
                                 int *bound, gpusum_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s%s", path, suffix);
    if (clear_path(&address, type, err))
        return GPUSUM_SYSTEM;
    int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    /* With any other mode at first, a client that is waiting for us would be denied. No other
     * thread runs yet, so the mask is ours to change. */
    mode_t mask = umask(~mode & ACCESSPERMS);
    bool failed = fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address);
    umask(mask);
    if (failed) {
        error_set(err, GPUSUM_SYSTEM, "%s: %m", address.sun_path);
        close_if_open(fd);
        return GPUSUM_SYSTEM;
    }
    *bound = fd;
    /* The folder's default ACL may have overruled the mask. Nobody can connect before listen(). */
    if (chmod(address.sun_path, mode) || listen(fd, SOMAXCONN))
        return FAIL(err, GPUSUM_SYSTEM, "%s: %m", address.sun_path);
    return GPUSUM_OK;
}

/* Keeps two workers that start at once from both finding the path free. */
static gpusum_status lock_path(struct listener *listener, gpusum_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" LOCK_SUFFIX, listener->path);
    int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot create %s: %m", path);
    if (flock(fd, LOCK_EX | LOCK_NB)) {
        close(fd);
        return FAIL(err, GPUSUM_SYSTEM, "it is in use by another worker");
    }
    listener->lock_fd = fd;
    return GPUSUM_OK;
}

static gpusum_status listen_ipc(struct listener *listener, const struct address *address,
                                mode_t mode, gpusum_error *err)
{
    char *path = listener->path;
    snprintf(path, sizeof listener->path, "%s", address_path(address));
    gpusum_status status = lock_path(listener, err);
    if (!status)
        status = listen_unix(path, "", SOCK_STREAM, mode, &listener->fd, err);
    listener->bound = listener->fd >= 0;
    if (!status)
        status =
            listen_unix(path, WIRE_SHARE_SUFFIX, SOCK_SEQPACKET, mode, &listener->share_fd, err);
    return status;
}

static bool any_is_tcp(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (!*listeners->items[i].path)
            return true;
    return false;
}

/* An abstract socket has the same reach as loopback. A worker with only ipc endpoints is out of
 * other users' reach, and stays so. */
static gpusum_status listen_abstract(struct listeners *listeners, gpusum_error *err)
{
    struct wire_welcome *welcome = &listeners->welcome;
    uint64_t unique;
    if (random_fill(&welcome->pass, sizeof welcome->pass, err) ||
        random_fill(&unique, sizeof unique, err))
        return GPUSUM_SYSTEM;
    if (!any_is_tcp(listeners))
        return GPUSUM_OK;
    welcome->user = geteuid();
    int size =
        snprintf(welcome->socket_name, sizeof welcome->socket_name, "gpu-sum-%016" PRIx64, unique);
    struct sockaddr_un address;
    socklen_t length = packet_abstract_address(&address, welcome->socket_name, (size_t)size);
    int fd = listeners->abstract_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, length) || listen(fd, SOMAXCONN))
        return FAIL(err, GPUSUM_SYSTEM, "cannot listen for the clients of this host: %m");
    return GPUSUM_OK;
}

gpusum_status listeners_open(struct listeners *listeners, const struct config *config,
                             gpusum_error *err)
{
    *listeners = (struct listeners){calloc(config->listen.count, sizeof(struct listener)),
                                    .abstract_fd = -1};
    if (!listeners->items)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    while (listeners->count < config->listen.count) {
        const char *endpoint = config->listen.items[listeners->count];
        struct listener *listener = &listeners->items[listeners->count++];
        *listener = (struct listener){endpoint, .fd = -1, .share_fd = -1, .lock_fd = -1};

        struct address address;
        gpusum_status status = address_of_endpoint(&address, endpoint, err);
        if (status)
            return status;
        status = address_path(&address)
                     ? listen_ipc(listener, &address, config->security.ipc_mode, err)
                     : listen_tcp(listener, &address, err);
        if (status)
            return FAIL(err, status, "cannot listen on %s: %s", endpoint, err->message);
    }
    return listen_abstract(listeners, err);
}

static void unlink_beside(const struct listener *listener, const char *suffix)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", listener->path, suffix);
    unlink(path);
}

void listeners_unlink(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->items[i];
        if (!*listener->path)
            continue;
        if (listener->bound)
            unlink_beside(listener, "");
        if (listener->share_fd >= 0)
            unlink_beside(listener, WIRE_SHARE_SUFFIX);
        if (listener->lock_fd >= 0)
            unlink_beside(listener, LOCK_SUFFIX);
        *listener->path = '\0'; /* from here on it may be another worker's */
    }
}

void listeners_close(struct listeners *listeners)
{
    listeners_unlink(listeners);
    for (size_t i = 0; i < listeners->count; i++) {
        close_if_open(listeners->items[i].fd);
        close_if_open(listeners->items[i].share_fd);
        close_if_open(listeners->items[i].lock_fd);
    }
    if (listeners->items)
        close_if_open(listeners->abstract_fd);
    free(listeners->items);
}
