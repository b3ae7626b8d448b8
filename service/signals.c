#include "service/signals.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/time.h>

#include "common/error.h"
#include "common/util.h"

/* A profiler or another preloaded library may have started a thread before main(). That thread
 * blocks nothing, so a SIGTERM would end the worker there and lose its totals. This has it block
 * the signal from now on, and sends the signal again. */
static void pass_on(int number, siginfo_t *, void *interrupted)
{
    sigaddset(&((ucontext_t *)interrupted)->uc_sigmask, number);
    kill(getpid(), number);
}

gpusum_status signals_catch(int *stop_fd, gpusum_error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    *stop_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (*stop_fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot catch signals: %m");
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&signals, number))
            sigaction(number, &action, nullptr);
    signal(SIGPIPE, SIG_IGN);
    return GPUSUM_OK;
}

static void exit_now(int)
{
    _exit(EXIT_SUCCESS);
}

void signals_exit_after(nanos time)
{
    signal(SIGALRM, exit_now);
    struct itimerval timer = {.it_value = {time / SECOND, time % SECOND / MICROSECOND}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}
