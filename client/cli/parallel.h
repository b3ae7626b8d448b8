/* A loop whose numbered steps run on several threads. */
#ifndef CLIENT_CLI_PARALLEL_H
#define CLIENT_CLI_PARALLEL_H

#include <stddef.h>

#include <gpusum_types.h>

struct parallel_step {
    size_t number;
    unsigned thread; /* below the loop's `threads`, so it can choose a buffer */
    struct parallel_state *state;
};

struct parallel_loop {
    const char *name; /* of the threads and the progress bar; at most 15 characters */
    size_t steps;
    unsigned threads;        /* from 1 to `steps` */
    bool needs_all_threads;  /* otherwise it goes on with as many as can be started */
    uint64_t progress_bytes; /* what the progress bar counts up to, or 0 for no bar */
    gpusum_status (*run)(void *context, const struct parallel_step *step, gpusum_error *err);
    void *context;
};

/* Thread N begins with step N, and then takes the lowest step that is left. None is taken after a
 * failure. Whatever the timing, the error is that of the lowest step that fails. */
gpusum_status parallel_run(const struct parallel_loop *loop, gpusum_error *err);

/* Waits until every earlier step has ended. False if one of them failed. */
bool parallel_await_earlier(const struct parallel_step *step);

#endif
