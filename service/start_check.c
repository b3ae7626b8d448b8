#include "service/start_check.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "protocol/wire.h"
#include "service/engine/device.h"
#include "service/port_owner.h"

#define WORKER_NAME "gpu-sumd"

/* Each check returns GPUSUM_OK, an error that would stop a start, or this: the address is taken by
 * what is, or may be, the worker that the start will replace. */
#define TAKEN_FOR_NOW GPUSUM_BUSY

static gpusum_status explain_taken_port(const struct address *address, gpusum_error *err)
{
    struct port_owner owner;
    if (!port_owner_find(&owner, address))
        return FAIL(err, TAKEN_FOR_NOW,
                    "in use by a process that this user cannot see, which must stop first");
    if (strncmp(owner.name, WORKER_NAME, strlen(WORKER_NAME)) == 0)
        return FAIL(err, TAKEN_FOR_NOW, "in use by a worker (process %d), which must stop first",
                    owner.pid);
    return FAIL(err, GPUSUM_SYSTEM, "in use by %s (process %d)", owner.name, owner.pid);
}

/* With SO_REUSEADDR, a socket that does not listen keeps nobody from the port. */
static gpusum_status check_tcp(const struct address *address, gpusum_error *err)
{
    int fd = address_bind(address, false), code = errno;
    close_if_open(fd);
    if (fd >= 0)
        return GPUSUM_OK;
    if (code == EADDRINUSE)
        return explain_taken_port(address, err);
    return FAIL(err, GPUSUM_SYSTEM, "%s",
                code == EADDRNOTAVAIL ? "this host does not have that address" : strerror(code));
}

/* A datagram socket cannot connect to a listener, but the error tells a live one from the file that
 * a dead one left. Returns errno, which is ECONNREFUSED for a dead one. For a live one it is
 * EPROTOTYPE or 0. */
static int probe_socket(const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    int code = connect(fd, (const struct sockaddr *)address, sizeof *address) ? errno : 0;
    close(fd);
    return code;
}

/* A live socket is a worker's if a lock file is beside it. */
static gpusum_status check_socket_file(const char *path, const char *suffix, bool has_lock,
                                       gpusum_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = address.sun_path;
    snprintf(address.sun_path, sizeof address.sun_path, "%s%s", path, suffix);
    struct stat file;
    if (lstat(name, &file))
        return errno == ENOENT ? GPUSUM_OK : FAIL(err, GPUSUM_SYSTEM, "%s: %m", name);
    if (!S_ISSOCK(file.st_mode))
        return FAIL(err, GPUSUM_SYSTEM, "%s exists and is not a socket", name);

    int code = probe_socket(&address);
    if (code == ECONNREFUSED || code == ENOENT)
        return GPUSUM_OK;
    if (code && code != EPROTOTYPE)
        return FAIL(err, GPUSUM_SYSTEM, "%s: %s", name, strerror(code));
    return has_lock ? FAIL(err, TAKEN_FOR_NOW, "in use by a worker, which must stop first")
                    : FAIL(err, GPUSUM_SYSTEM, "%s is in use by another program", name);
}

static gpusum_status check_lock_file(const char *path, bool *exists, gpusum_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s" LOCK_SUFFIX, path);
    struct stat file;
    if (!(*exists = lstat(name, &file) == 0))
        return GPUSUM_OK;
    if (!S_ISREG(file.st_mode))
        return FAIL(err, GPUSUM_SYSTEM, "%s exists and is not a regular file", name);
    return eaccess(name, R_OK) ? FAIL(err, GPUSUM_SYSTEM, "cannot open %s: %m", name) : GPUSUM_OK;
}

static gpusum_status check_folder_of(const char *path, gpusum_error *err)
{
    char copy[PATH_MAX], inside[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    snprintf(inside, sizeof inside, "%s/.", folder); /* which only a folder has */
    if (faccessat(AT_FDCWD, inside, W_OK | X_OK, AT_EACCESS) == 0)
        return GPUSUM_OK;
    return errno == ENOENT ? FAIL(err, GPUSUM_SYSTEM, "the folder %s does not exist", folder)
                           : FAIL(err, GPUSUM_SYSTEM, "cannot create files in %s: %m", folder);
}

static gpusum_status check_ipc(const char *path, gpusum_error *err)
{
    bool has_lock;
    if (check_folder_of(path, err) || check_lock_file(path, &has_lock, err) ||
        check_socket_file(path, "", has_lock, err))
        return err->status;
    return check_socket_file(path, WIRE_SHARE_SUFFIX, has_lock, err);
}

/* Also compares `address` with the first `earlier` of the endpoints. */
static gpusum_status check_address(const struct address *address, const struct strings *endpoints,
                                   size_t earlier, gpusum_error *err)
{
    for (size_t i = 0; i < earlier; i++) {
        struct address other;
        if (!address_of_endpoint(&other, endpoints->items[i], err) &&
            addresses_overlap(address, &other))
            return FAIL(err, GPUSUM_INVALID, "listen takes that address already, as %s",
                        endpoints->items[i]);
    }
    const char *path = address_path(address);
    return path ? check_ipc(path, err) : check_tcp(address, err);
}

/* Writes the line for a check that did not pass. Returns 1 if that would stop a start, else 0. */
static unsigned report_address(FILE *report, const char *key, const char *value,
                               const gpusum_error *err)
{
    bool stops = err->status != TAKEN_FOR_NOW;
    fprintf(report, "%s: %s: %s: %s\n", stops ? "error" : "note", key, value, err->message);
    return stops;
}

static unsigned check_addresses(const struct config *config, FILE *report)
{
    const struct strings *listen = &config->listen;
    const char *metrics = config->metrics_listen;
    struct address address;
    gpusum_error err;
    unsigned errors = 0;
    for (size_t i = 0; i < listen->count; i++)
        if (address_of_endpoint(&address, listen->items[i], &err) ||
            check_address(&address, listen, i, &err))
            errors += report_address(report, "listen", listen->items[i], &err);
    if (metrics && (address_of_host(&address, metrics, &err) ||
                    check_address(&address, listen, listen->count, &err)))
        errors += report_address(report, "metrics.listen", metrics, &err);
    return errors;
}

static unsigned check_devices(const struct strings *names, FILE *report)
{
    struct devices devices = {0};
    gpusum_error err;
    unsigned errors = 0;
    for (size_t i = 0; i < names->count; i++) {
        if (devices_find(&devices, names->items[i], &err)) {
            fprintf(report, "error: devices: %s\n", err.message);
            errors++;
        }
    }
    if (*devices.note)
        fprintf(report, "note: devices: %s\n", devices.note);
    return errors;
}

unsigned start_check(const struct config *config, FILE *report)
{
    gpusum_error warning;
    if (!config_fits_memory(config, &warning))
        fprintf(report, "note: limits: %s\n", warning.message);
    unsigned errors = check_addresses(config, report);
    return errors + check_devices(&config->devices, report);
}
