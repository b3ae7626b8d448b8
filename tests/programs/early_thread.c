/* A library to preload. As profilers do, it starts a thread before main() that blocks no signal. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *idle(void *arg)
{
    while (pause() < 0)
        ;
    return arg;
}

[[gnu::constructor]] static void start_thread(void)
{
    pthread_t thread;
    if (pthread_create(&thread, nullptr, idle, nullptr))
        abort();
}
