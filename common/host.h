/* The clock, cores and threads of this host. */
#ifndef COMMON_HOST_H
#define COMMON_HOST_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include <gpusum_types.h>

/* Times and durations are nanoseconds on the monotonic clock. */
typedef int64_t nanos;
constexpr nanos MICROSECOND = 1000;
constexpr nanos MILLISECOND = 1000 * MICROSECOND;
constexpr nanos SECOND = 1000 * MILLISECOND;
#define NEVER INT64_MAX

nanos clock_now(void);

/* Since 1970, for times that outlast the process. */
nanos clock_wall(void);

/* The timeout for poll() that ends at `deadline`: rounded up, and -1 for NEVER. */
int clock_poll_timeout(nanos deadline);

static inline double seconds(nanos duration)
{
    return (double)duration / (double)SECOND;
}

/* Waits on `cond`. False when `deadline` has passed. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, nanos deadline);

/* An eventfd that never blocks, by which one thread wakes another. -1 after a failure. */
gpusum_status wake_fd_open(int *fd, gpusum_error *err);

/* The cores that this process may run on, or as many as its container's CPU quota keeps busy. */
unsigned host_cores(void);

/* Call it before starting threads that open many descriptors. In a process with threads, each
 * doubling of the kernel's table of descriptors stalls for about 25 ms; before that it is free. */
void threads_prepare(void);

/* Starts a thread with every signal blocked. `name` has at most 15 characters. */
gpusum_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg,
                           gpusum_error *err);

#endif
