#include "client/cli/add/team.h"

#include "client/cli/add/progress.h"
#include "common/host.h"

#define NO_STEP SIZE_MAX
#define REDRAW (100 * MILLISECOND)

/* `lock` guards everything below it, and each hand's step. */
struct team {
    const struct task *task;
    pthread_mutex_t lock;
    pthread_cond_t step_ended, hand_left;
    struct hand hands[TEAM_MAX];
    unsigned working;
    size_t next, done;
    size_t failed; /* the first step that did, or NO_STEP */
    gpusum_error error;
};

static void *work(void *arg)
{
    struct hand *hand = arg;
    struct team *team = hand->team;
    pthread_mutex_lock(&team->lock);
    while (team->next < team->task->steps && team->failed == NO_STEP) {
        hand->step = team->next++;
        pthread_mutex_unlock(&team->lock);
        gpusum_error error;
        gpusum_status status = team->task->run(team->task->context, hand, &error);
        pthread_mutex_lock(&team->lock);
        if (status && hand->step < team->failed) {
            team->failed = hand->step;
            team->error = error;
        }
        team->done += !status;
        hand->step = NO_STEP;
        pthread_cond_broadcast(&team->step_ended);
    }
    team->working--;
    pthread_cond_signal(&team->hand_left);
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

bool team_await_turn(const struct hand *hand)
{
    struct team *team = hand->team;
    pthread_mutex_lock(&team->lock);
    /* A hand that is past this step stays past it, so one pass is enough. */
    for (unsigned i = 0; i < team->task->hands; i++)
        while (team->hands[i].step < hand->step)
            pthread_cond_wait(&team->step_ended, &team->lock);
    bool clear = team->failed > hand->step;
    pthread_mutex_unlock(&team->lock);
    return clear;
}

/* Returns how many threads started. Fewer than asked for are only slower. */
static unsigned hire(struct team *team, gpusum_error *err)
{
    for (unsigned i = 0; i < team->task->hands; i++)
        team->hands[i] = (struct hand){.number = i, .step = NO_STEP, .team = team};
    pthread_mutex_lock(&team->lock);
    for (struct hand *hand = team->hands; team->working < team->task->hands; hand++) {
        if (thread_start(&hand->thread, team->task->verb, work, hand, err))
            break;
        team->working++;
    }
    unsigned hired = team->working;
    pthread_mutex_unlock(&team->lock);
    return hired;
}

static void watch(struct team *team)
{
    struct progress bar = progress_begin(team->task->verb, team->task->bytes);
    for (bool working = true; working;) {
        nanos redraw = bar.shown ? clock_now() + REDRAW : NEVER;
        pthread_mutex_lock(&team->lock);
        while (team->working && cond_wait_until(&team->hand_left, &team->lock, redraw))
            continue;
        working = team->working > 0;
        double fraction = (double)team->done / (double)team->task->steps;
        pthread_mutex_unlock(&team->lock);
        progress_draw(&bar, fraction); /* outside the lock: a terminal can block */
    }
    progress_end(&bar);
}

gpusum_status team_run(const struct task *task, gpusum_error *err)
{
    if (task->steps == 0)
        return GPUSUM_OK;
    struct team team = {
        .task = task,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .step_ended = PTHREAD_COND_INITIALIZER,
        .hand_left = PTHREAD_COND_INITIALIZER,
        .failed = NO_STEP,
    };
    unsigned hired = hire(&team, err);
    if (hired == 0)
        return GPUSUM_SYSTEM;
    watch(&team);
    for (unsigned i = 0; i < hired; i++)
        pthread_join(team.hands[i].thread, NULL);
    if (team.failed != NO_STEP)
        *err = team.error;
    return team.error.status;
}
