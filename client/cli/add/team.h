/* Runs the numbered steps of a task on several threads, with a progress bar on a terminal. */
#ifndef CLIENT_CLI_ADD_TEAM_H
#define CLIENT_CLI_ADD_TEAM_H

#include <pthread.h>
#include <stdbool.h>

#include <gpusum_types.h>

enum { TEAM_MAX = 12 };

/* One thread, and the step that it is on. Steps only read it. */
struct hand {
    unsigned number; /* below the task's `hands` */
    size_t step;
    struct team *team;
    pthread_t thread;
};

struct task {
    const char *verb; /* for the progress bar, as is `bytes` */
    uint64_t bytes;
    size_t steps;
    unsigned hands; /* up to TEAM_MAX */
    gpusum_status (*run)(void *context, const struct hand *hand, gpusum_error *err);
    void *context;
};

/* Steps start in order, and none starts after a failure. Whatever the timing, the error is that of
 * the first step that fails. */
gpusum_status team_run(const struct task *task, gpusum_error *err);

/* Waits until every earlier step has ended. False if one of them failed. */
bool team_await_turn(const struct hand *hand);

#endif
