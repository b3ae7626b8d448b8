#include "service/totals/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/hash.h"
#include "service/observe/log.h"
#include "service/totals/saved.h"

enum { HASH_DIGITS = 16 };

struct file_name {
    char text[HASH_DIGITS + sizeof ".damaged"];
};

static struct file_name file_of(uint64_t hash, const char *ending)
{
    struct file_name file;
    snprintf(file.text, sizeof file.text, "%016" PRIx64 ".%s", hash, ending);
    return file;
}

static gpusum_status choose_path(struct folder *folder, const struct config *config,
                                 gpusum_error *err)
{
    const struct {
        const char *base, *below;
    } choices[] = {
        {config->totals.folder, ""},
        {getenv("STATE_DIRECTORY"), ""},
        {getenv("XDG_STATE_HOME"), "/gpu-sum"},
        {getenv("HOME"), "/.local/state/gpu-sum"},
    };
    uint64_t endpoints = 0; /* in any order */
    for (size_t i = 0; i < config->listen.count; i++)
        endpoints += hash_text(config->listen.items[i]);
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *base = choices[i].base;
        if (!base || *base != '/')
            continue;
        /* systemd joins several folders with colons. */
        int length = (int)(i == 1 ? strcspn(base, ":") : strlen(base));
        if (snprintf(folder->path, sizeof folder->path, "%.*s%s/totals-%016" PRIx64, length, base,
                     choices[i].below, endpoints) >= (int)sizeof folder->path)
            return FAIL(err, GPUSUM_SYSTEM, "the path of its state folder is too long");
        return GPUSUM_OK;
    }
    return FAIL(err, GPUSUM_SYSTEM, "none of $STATE_DIRECTORY, $XDG_STATE_HOME and $HOME is set");
}

static gpusum_status open_locked(struct folder *folder, gpusum_error *err)
{
    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "%.300s: %m", folder->path);
    if (flock(folder->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return GPUSUM_OK; /* some network file systems cannot lock a folder */
    folder_close(folder);
    return FAIL(err, GPUSUM_SYSTEM, "another worker on the same endpoints is using %.300s",
                folder->path);
}

void folder_open(struct folder *folder, const struct config *config)
{
    *folder = (struct folder){.wanted = config->totals.save, .fd = -1};
    gpusum_error *err = &folder->trouble;
    if (!folder->wanted || choose_path(folder, config, err) || access(folder->path, F_OK) != 0)
        return;
    if (open_locked(folder, err))
        log_warning("totals cannot be loaded or created: %s", err->message);
}

void folder_close(struct folder *folder)
{
    close_if_open(folder->fd);
    folder->fd = -1;
}

/* NULL with errno set on a failure. */
static FILE *open_file(const struct folder *folder, struct file_name name, int flags)
{
    int fd = openat(folder->fd, name.text, flags | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? nullptr : fdopen(fd, flags == O_RDONLY ? "r" : "w");
    if (!file)
        close_if_open(fd);
    return file;
}

static void remove_file(const struct folder *folder, uint64_t hash, const char *ending)
{
    unlinkat(folder->fd, file_of(hash, ending).text, 0);
}

static bool rename_file(const struct folder *folder, uint64_t hash, const char *from,
                        const char *to)
{
    return renameat(folder->fd, file_of(hash, from).text, folder->fd, file_of(hash, to).text) == 0;
}

/* Naming. */

/* A failure shows when the last of them is opened. */
static void make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
}

/* False with errno set on a failure. */
static bool write_name(const struct folder *folder, const char *name)
{
    FILE *file = open_file(folder, file_of(hash_text(name), "name"), O_WRONLY | O_CREAT | O_EXCL);
    if (!file)
        return false;
    if ((fputs(name, file) >= 0) & (fclose(file) == 0))
        return true;
    int cause = errno;
    remove_file(folder, hash_text(name), "name");
    errno = cause;
    return false;
}

static gpusum_status add(struct folder *folder, const char *name, gpusum_error *err)
{
    if (folder->trouble.status)
        return FAIL(err, GPUSUM_SYSTEM, "%s", folder->trouble.message);
    if (folder->fd < 0) {
        make_folders(folder->path);
        if (mkdir(folder->path, 0700) != 0 && errno != EEXIST)
            return FAIL(err, GPUSUM_SYSTEM, "cannot make %.300s: %m", folder->path);
        if (open_locked(folder, err))
            return GPUSUM_SYSTEM;
    }
    if (!write_name(folder, name))
        return FAIL(err, GPUSUM_SYSTEM, "cannot write %.300s/%s: %m", folder->path,
                    file_of(hash_text(name), "name").text);
    return GPUSUM_OK;
}

gpusum_status folder_add(struct folder *folder, const char *name, gpusum_error *err)
{
    if (folder->wanted && add(folder, name, err))
        return FAIL(
            err, GPUSUM_SYSTEM,
            "the worker could not save it: %s; set its totals.folder, or totals.save = false",
            err->message);
    return GPUSUM_OK;
}

void folder_remove(struct folder *folder, const char *name)
{
    if (folder->fd >= 0)
        remove_file(folder, hash_text(name), "name");
}

/* Saving. */

static gpusum_status write_whole(const struct total *total, FILE *file, gpusum_error *err)
{
    gpusum_status status = saved_write(total, file, err);
    if (!status && (fflush(file) != 0 || fsync(fileno(file)) != 0))
        status = FAIL(err, GPUSUM_SYSTEM, "%m");
    if (fclose(file) != 0 && !status)
        status = FAIL(err, GPUSUM_SYSTEM, "%m");
    return status;
}

gpusum_status folder_save(struct folder *folder, const struct total *total, gpusum_error *err)
{
    uint64_t hash = hash_text(total->name);
    FILE *file = open_file(folder, file_of(hash, "saving"), O_WRONLY | O_CREAT | O_TRUNC);
    gpusum_status status = file ? write_whole(total, file, err) : FAIL(err, GPUSUM_SYSTEM, "%m");
    if (!status && (!rename_file(folder, hash, "saving", "saved") || fsync(folder->fd) != 0))
        status = FAIL(err, GPUSUM_SYSTEM, "%m");
    if (!status)
        return GPUSUM_OK;
    remove_file(folder, hash, "saving");
    return FAIL(err, status, "total '%s' is lost: cannot save it in %.200s: %s", total->name,
                folder->path, err->message);
}

/* Loading. */

struct loading {
    struct folder *folder;
    struct total_commons *commons;
    struct link *totals;
};

static gpusum_status load_saved(const struct loading *loading, uint64_t hash, gpusum_error *err)
{
    const struct folder *folder = loading->folder;
    struct file_name name = file_of(hash, "saved");
    struct total *total = nullptr;
    struct stat facts;
    FILE *file = open_file(folder, name, O_RDONLY);
    gpusum_status status = file && fstat(fileno(file), &facts) == 0
                               ? saved_read(&total, loading->commons, file, facts.st_size, err)
                               : FAIL(err, GPUSUM_SYSTEM, "%m");
    if (file)
        fclose(file);
    if (total && hash_text(total->name) != hash) {
        status = FAIL(err, GPUSUM_INVALID, "it has been renamed");
        total_free(total);
    } else if (total) {
        list_append(loading->totals, &total->link);
        write_name(folder, total->name); /* in case only this file was copied here */
        return GPUSUM_OK;
    }
    error_set(err, status, "cannot load %.200s/%s: %s", folder->path, name.text, err->message);
    if (status != GPUSUM_INVALID || !rename_file(folder, hash, "saved", "damaged"))
        return FAIL(err, status, "%s; to start without it, move it away", err->message);
    log_error("%s", err->message);
    return GPUSUM_OK;
}

static gpusum_status load_lost(const struct loading *loading, uint64_t hash, gpusum_error *err)
{
    const struct folder *folder = loading->folder;
    if (faccessat(folder->fd, file_of(hash, "saved").text, F_OK, 0) == 0)
        return GPUSUM_OK;
    char name[GPUSUM_MAX_NAME + 1] = "";
    FILE *file = open_file(folder, file_of(hash, "name"), O_RDONLY);
    bool sound =
        file && fgets(name, sizeof name, file) && hash_text(name) == hash && total_takes_name(name);
    if (file)
        fclose(file);
    bool cut_short = unlinkat(folder->fd, file_of(hash, "saving").text, 0) == 0;
    if (!sound) { /* the host lost power just after the total was created */
        remove_file(folder, hash, "name");
        return GPUSUM_OK;
    }
    struct total *total = total_new(loading->commons, name, 0);
    if (!total)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    total->lost = true;
    list_append(loading->totals, &total->link);
    log_error("total '%s' is lost: %s", name,
              cut_short ? "its save was cut short" : "no sound copy of it was saved");
    return GPUSUM_OK;
}

static gpusum_status load_each(const struct loading *loading, const char *ending,
                               gpusum_status (*load)(const struct loading *, uint64_t,
                                                     gpusum_error *),
                               gpusum_error *err)
{
    struct dirent **entries;
    int count = scandirat(loading->folder->fd, ".", &entries, nullptr, alphasort);
    if (count < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot list %.300s: %m", loading->folder->path);
    gpusum_status status = GPUSUM_OK;
    for (int i = 0; i < count; i++) {
        uint64_t hash = strtoull(entries[i]->d_name, nullptr, 16);
        if (!status && strcmp(entries[i]->d_name, file_of(hash, ending).text) == 0)
            status = load(loading, hash, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

gpusum_status folder_load(struct folder *folder, struct total_commons *commons, struct link *totals,
                          gpusum_error *err)
{
    const struct loading loading = {folder, commons, totals};
    if (folder->fd >= 0 && (load_each(&loading, "saved", load_saved, err) ||
                            load_each(&loading, "name", load_lost, err)))
        return err->status;
    return GPUSUM_OK;
}

gpusum_status folder_forget_saved(struct folder *folder, const struct link *totals,
                                  gpusum_error *err)
{
    bool removed = true;
    LIST_EACH (struct total, total, totals, link)
        removed = removed &&
                  (total->lost ||
                   unlinkat(folder->fd, file_of(hash_text(total->name), "saved").text, 0) == 0);
    if (!removed || (!list_empty(totals) && fsync(folder->fd) != 0))
        return FAIL(err, GPUSUM_SYSTEM, "cannot remove the loaded totals from %.300s: %m",
                    folder->path);
    return GPUSUM_OK;
}
