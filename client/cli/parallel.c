#include "client/cli/parallel.h"

#include <stdlib.h>

#include "client/cli/progress.h"
#include "common/error.h"
#include "common/host.h"

#define NO_STEP SIZE_MAX

struct thread {
    pthread_t id;
    struct parallel_step step; /* its number is NO_STEP once the thread has no more to do */
};

/* `lock` guards everything below it. */
struct parallel_state {
    const struct parallel_loop *loop;
    pthread_mutex_t lock;
    pthread_cond_t step_ended, all_ended;
    struct thread *threads;
    unsigned started, running;
    size_t next, done;
    size_t failed; /* the lowest step that did, or NO_STEP */
    gpusum_error error;
};

/* Records how a step ended, and makes it the thread's next one. */
static void advance(struct parallel_step *step, gpusum_status status, const gpusum_error *error)
{
    struct parallel_state *state = step->state;
    pthread_mutex_lock(&state->lock);
    if (status && step->number < state->failed) {
        state->failed = step->number;
        state->error = *error;
    }
    state->done += !status;
    if (state->next < state->loop->steps && state->failed == NO_STEP) {
        step->number = state->next++;
    } else {
        step->number = NO_STEP;
        if (--state->running == 0)
            pthread_cond_signal(&state->all_ended);
    }
    pthread_cond_broadcast(&state->step_ended);
    pthread_mutex_unlock(&state->lock);
}

static void *run_steps(void *arg)
{
    struct parallel_step *step = arg;
    const struct parallel_loop *loop = step->state->loop;
    gpusum_error error;
    while (step->number != NO_STEP)
        advance(step, loop->run(loop->context, step, &error), &error);
    return nullptr;
}

bool parallel_await_earlier(const struct parallel_step *step)
{
    struct parallel_state *state = step->state;
    pthread_mutex_lock(&state->lock);
    /* A thread that is past this step stays past it, so one pass is enough. */
    for (unsigned i = 0; i < state->started; i++)
        while (state->threads[i].step.number < step->number)
            pthread_cond_wait(&state->step_ended, &state->lock);
    bool succeeded = state->failed > step->number;
    pthread_mutex_unlock(&state->lock);
    return succeeded;
}

/* Holds the lock, so that no thread takes a second step before each has been given its first. */
static gpusum_status start_threads(struct parallel_state *state, gpusum_error *err)
{
    const struct parallel_loop *loop = state->loop;
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&state->lock);
    for (unsigned i = 0; i < loop->threads && !status; i++) {
        struct thread *thread = &state->threads[i];
        thread->step = (struct parallel_step){.number = i, .thread = i, .state = state};
        status = thread_start(&thread->id, loop->name, run_steps, &thread->step, err);
        state->started += !status;
    }
    state->next = state->running = state->started;
    pthread_mutex_unlock(&state->lock);
    return state->started == 0 || loop->needs_all_threads ? status : GPUSUM_OK;
}

static void show_progress(struct parallel_state *state)
{
    struct progress bar = progress_begin(state->loop->name, state->loop->progress_bytes);
    for (bool running = bar.shown; running;) {
        nanos redraw = clock_now() + PROGRESS_INTERVAL;
        pthread_mutex_lock(&state->lock);
        while (state->running && cond_wait_until(&state->all_ended, &state->lock, redraw))
            continue;
        running = state->running > 0;
        double fraction = (double)state->done / (double)state->loop->steps;
        pthread_mutex_unlock(&state->lock);
        progress_draw(&bar, fraction); /* outside the lock: a terminal can block */
    }
    progress_end(&bar);
}

gpusum_status parallel_run(const struct parallel_loop *loop, gpusum_error *err)
{
    struct parallel_state state = {
        .loop = loop,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .step_ended = PTHREAD_COND_INITIALIZER,
        .all_ended = PTHREAD_COND_INITIALIZER,
        .threads = calloc(loop->threads, sizeof *state.threads),
        .failed = NO_STEP,
    };
    if (!state.threads)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = start_threads(&state, err);
    if (!status && loop->progress_bytes)
        show_progress(&state);
    for (unsigned i = 0; i < state.started; i++)
        pthread_join(state.threads[i].id, nullptr);
    free(state.threads);
    if (status || state.failed == NO_STEP)
        return status;
    *err = state.error;
    return err->status;
}
