#include "common/host.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/single_threaded.h>
#include <time.h>

#include "common/cgroup.h"
#include "common/error.h"
#include "common/util.h"

static nanos read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

nanos clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

nanos clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int clock_poll_timeout(nanos deadline)
{
    if (deadline == NEVER)
        return -1;
    nanos left = deadline - clock_now();
    return left <= 0 ? 0 : (int)MIN(howmany(left, MILLISECOND), INT_MAX);
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, nanos deadline)
{
    if (deadline == NEVER)
        return pthread_cond_wait(cond, lock) == 0;
    struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
    return pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until) == 0;
}

gpusum_status wake_fd_open(int *fd, gpusum_error *err)
{
    *fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *fd < 0 ? FAIL(err, GPUSUM_SYSTEM, "cannot make a descriptor: %m") : GPUSUM_OK;
}

unsigned host_cores(void)
{
    cpu_set_t allowed[8]; /* room for 8,192 cores */
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    return (unsigned)clamp(CPU_COUNT_S(sizeof allowed, allowed), 1, cgroup_limits().cores);
}

void threads_prepare(void)
{
    if (!__libc_single_threaded)
        return;
    int any = eventfd(0, EFD_CLOEXEC);
    close_if_open(fcntl(any, F_DUPFD_CLOEXEC, FD_SETSIZE - 1));
    close_if_open(any);
}

gpusum_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg,
                           gpusum_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, nullptr, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (code)
        return FAIL(err, GPUSUM_SYSTEM, "cannot start the thread %s: %s", name, strerror(code));
    pthread_setname_np(*thread, name);
    return GPUSUM_OK;
}
