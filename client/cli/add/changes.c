#include "client/cli/add/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/add/path.h"
#include "common/host.h"

/* The coarsest timestamps, those of FAT. */
constexpr nanos COARSEST_TICK = 2 * SECOND;

static nanos to_nanos(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* fstat(), after a network file system has asked its server. */
static bool stat_afresh(int fd, struct stat *now)
{
    struct statx ignored;
    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &ignored);
    return fstat(fd, now) == 0;
}

/* A read lease is refused while anyone has the file open or mapped for writing. Only the file's
 * owner may ask for one. A writer who opens the file during the lease causes a signal, so that is
 * set to SIGURG, which is ignored by default. */
static bool has_writer(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) != 0)
        return false;
    if (fcntl(fd, F_SETLEASE, F_RDLCK) != 0)
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

/* A store through a mapping sets the ctime only if its page has been flushed since the last one. */
static void flush_mapped_pages(int fd)
{
    if (has_writer(fd))
        fdatasync(fd);
}

/* A write() sets the ctime before it copies its data. It holds the file's lock meanwhile, which
 * this seek waits for and read() does not. */
static void await_write_under_way(int fd)
{
    lseek(fd, 0, SEEK_DATA);
}

/* Timestamps move in ticks, so a second write within the tick of the first would leave no trace. A
 * ctime further ahead than a tick comes from another host's clock, and no wait would help. */
static void await_next_tick(struct timespec ctime)
{
    struct timespec resolution, now;
    clock_getres(CLOCK_REALTIME_COARSE, &resolution);
    const nanos tick = ctime.tv_nsec ? to_nanos(resolution) : COARSEST_TICK;
    for (;;) {
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        if (ctime.tv_sec < now.tv_sec - 60 || ctime.tv_sec > now.tv_sec + 60)
            return; /* and to_nanos() cannot overflow */
        nanos age = to_nanos(now) - to_nanos(ctime);
        if (age >= tick || age < -2 * tick)
            return;
        nanosleep(&resolution, nullptr);
    }
}

bool changes_watch(int fd, struct stat *seen)
{
    if (!stat_afresh(fd, seen))
        return false;
    await_next_tick(seen->st_ctim);
    await_write_under_way(fd);
    flush_mapped_pages(fd);
    return true;
}

bool changes_found(int fd, const struct stat *seen)
{
    struct stat now;
    return !stat_afresh(fd, &now) || !same_file(&now, seen) || now.st_size != seen->st_size ||
           !same_time(now.st_mtim, seen->st_mtim) || !same_time(now.st_ctim, seen->st_ctim);
}
