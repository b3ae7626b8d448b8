#include "client/cli/add/crew.h"

#include "client/cli/add/progress.h"
#include "common/host.h"

#define NO_STEP SIZE_MAX
#define REDRAW (100 * MILLISECOND)

/* `lock` guards everything below it, and each hand's step. */
struct crew {
    const struct task *task;
    pthread_mutex_t lock;
    pthread_cond_t step_ended, hand_left;
    struct hand hands[CREW_MAX];
    unsigned working;
    size_t next, done;
    size_t failed; /* the first step that did, or NO_STEP */
    gpusum_error error;
};

static void *work(void *arg)
{
    struct hand *hand = arg;
    struct crew *crew = hand->crew;
    pthread_mutex_lock(&crew->lock);
    while (crew->next < crew->task->steps && crew->failed == NO_STEP) {
        hand->step = crew->next++;
        pthread_mutex_unlock(&crew->lock);
        gpusum_error error;
        gpusum_status status = crew->task->run(crew->task->context, hand, &error);
        pthread_mutex_lock(&crew->lock);
        if (status && hand->step < crew->failed) {
            crew->failed = hand->step;
            crew->error = error;
        }
        crew->done += !status;
        hand->step = NO_STEP;
        pthread_cond_broadcast(&crew->step_ended);
    }
    crew->working--;
    pthread_cond_signal(&crew->hand_left);
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

bool crew_await_turn(const struct hand *hand)
{
    struct crew *crew = hand->crew;
    pthread_mutex_lock(&crew->lock);
    /* A hand that is past this step stays past it, so one pass is enough. */
    for (unsigned i = 0; i < crew->task->hands; i++)
        while (crew->hands[i].step < hand->step)
            pthread_cond_wait(&crew->step_ended, &crew->lock);
    bool clear = crew->failed > hand->step;
    pthread_mutex_unlock(&crew->lock);
    return clear;
}

/* Returns how many threads started. Fewer than asked for are only slower. */
static unsigned hire(struct crew *crew, gpusum_error *err)
{
    for (unsigned i = 0; i < crew->task->hands; i++)
        crew->hands[i] = (struct hand){.number = i, .step = NO_STEP, .crew = crew};
    pthread_mutex_lock(&crew->lock);
    for (struct hand *hand = crew->hands; crew->working < crew->task->hands; hand++) {
        if (thread_start(&hand->thread, crew->task->verb, work, hand, err))
            break;
        crew->working++;
    }
    unsigned hired = crew->working;
    pthread_mutex_unlock(&crew->lock);
    return hired;
}

static void watch(struct crew *crew)
{
    struct progress bar = progress_begin(crew->task->verb, crew->task->bytes);
    for (bool working = true; working;) {
        nanos redraw = bar.shown ? clock_now() + REDRAW : NEVER;
        pthread_mutex_lock(&crew->lock);
        while (crew->working && cond_wait_until(&crew->hand_left, &crew->lock, redraw))
            continue;
        working = crew->working > 0;
        double fraction = (double)crew->done / (double)crew->task->steps;
        pthread_mutex_unlock(&crew->lock);
        progress_draw(&bar, fraction); /* outside the lock: a terminal can block */
    }
    progress_end(&bar);
}

gpusum_status crew_run(const struct task *task, gpusum_error *err)
{
    if (task->steps == 0)
        return GPUSUM_OK;
    struct crew crew = {
        .task = task,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .step_ended = PTHREAD_COND_INITIALIZER,
        .hand_left = PTHREAD_COND_INITIALIZER,
        .failed = NO_STEP,
    };
    unsigned hired = hire(&crew, err);
    if (hired == 0)
        return GPUSUM_SYSTEM;
    watch(&crew);
    for (unsigned i = 0; i < hired; i++)
        pthread_join(crew.hands[i].thread, NULL);
    if (crew.failed != NO_STEP)
        *err = crew.error;
    return crew.error.status;
}
