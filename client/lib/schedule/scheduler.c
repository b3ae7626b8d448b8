#include "client/lib/schedule/scheduler.h"

#include "client/lib/interruption.h"
#include "client/lib/schedule/lifecycle.h"
#include "common/error.h"

/* The lanes start on a large batch while the rest of it is being added. */
enum { JOBS_AT_A_TIME = 2048 };

gpusum_status scheduler_open(struct scheduler *scheduler, const struct settings *settings,
                             struct completions *completions, gpusum_error *err)
{
    scheduler->settings = scheduler->health.settings = settings;
    scheduler->completions = completions;
    scheduler->timeout.length = settings->timeout;
    pthread_mutex_init(&scheduler->dialling, nullptr);
    scheduler->next_expiry = NEVER;
    scheduler->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    backlog_init(&scheduler->backlog, settings);

    for (unsigned i = 0; i < settings->endpoints.count; i++)
        window_init(&scheduler->windows[i], settings->timeout);
    return lane_pool_open(&scheduler->pool, settings, scheduler, err);
}

void scheduler_close(struct scheduler *scheduler)
{
    lifecycle_fail_backlog(scheduler, NEVER, &(gpusum_error){.status = GPUSUM_TIMEOUT});
    lane_pool_close(&scheduler->pool);
    pthread_mutex_destroy(&scheduler->lock);
    pthread_mutex_destroy(&scheduler->dialling);
}

static struct window *window_of(struct scheduler *scheduler, const struct lane *lane)
{
    return &scheduler->windows[lane->endpoint];
}

static void call_lanes(struct scheduler *scheduler, bool all, struct wake_list *wake)
{
    size_t least = scheduler->backlog.least_chunk, useful[MAX_ENDPOINTS];
    size_t wanted = clamp(scheduler->backlog.load / least, 1, MAX_LANES_IN_ALL);
    for (unsigned i = 0; i < scheduler->pool.endpoints; i++) {
        struct window *window = &scheduler->windows[i];
        useful[i] = all || lane_pool_has_moved(&scheduler->pool, i)
                        ? MAX_LANES_IN_ALL
                        : howmany(window_room(window), least);
        window->held_back |= useful[i] < wanted;
    }
    lane_pool_call(&scheduler->pool, all ? MAX_LANES_IN_ALL : wanted, useful, wake);
}

/* Unlocks, and wakes as many lanes as the backlog can use and the windows have room for; `all` of
 * them after a failure. */
static void unlock_and_call(struct scheduler *scheduler, bool all)
{
    struct wake_list wake;
    wake.count = 0;
    if (!backlog_empty(&scheduler->backlog))
        call_lanes(scheduler, all, &wake);
    pthread_mutex_unlock(&scheduler->lock);
    wake_lanes(&wake);
}

gpusum_status scheduler_submit(struct scheduler *scheduler, struct link *jobs, size_t count,
                               gpusum_error *err)
{
    if (completions_expect(scheduler->completions, count, err))
        return GPUSUM_LIMIT;
    nanos now = clock_now();
    pthread_mutex_lock(&scheduler->lock);
    size_t added = 0;
    LIST_EACH (struct job, job, jobs, link) {
        job_prefetch_later(job);
        job->since = now;
        lifecycle_add_job(scheduler, job, false);
        if (++added % JOBS_AT_A_TIME == 0) {
            unlock_and_call(scheduler, false);
            pthread_mutex_lock(&scheduler->lock);
        }
    }
    unlock_and_call(scheduler, false);
    return GPUSUM_OK;
}

/* A job for one lane skips the queue, and its caller drives the lane: two wake-ups fewer. */
struct lane *scheduler_post(struct scheduler *scheduler, struct job *job, bool may_lend)
{
    job->since = clock_now();
    job->packable = false;
    pthread_mutex_lock(&scheduler->lock);
    bool alone = may_lend && !backlog_would_stripe(&scheduler->backlog, job);
    lifecycle_add_job(scheduler, job, alone);
    struct wake_list wake;
    wake.count = 0;
    struct lane *lane = alone && !job->done ? lane_pool_lend(&scheduler->pool, &wake) : nullptr;
    if (lane)
        pthread_mutex_unlock(&scheduler->lock);
    else
        unlock_and_call(scheduler, false);
    wake_lanes(&wake);
    return lane;
}

void scheduler_withdraw(struct scheduler *scheduler, struct job *job)
{
    pthread_mutex_lock(&scheduler->lock);
    if (job)
        job->withdrawn = true;
    else
        scheduler->withdrawn_at = clock_now();
    lifecycle_fail_withdrawn(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    lane_pool_wake_all(&scheduler->pool);
}

static bool is_done(const void *job)
{
    return ((const struct job *)job)->done;
}

static bool await_until(struct scheduler *scheduler, struct job *job, nanos deadline)
{
    pthread_mutex_lock(&scheduler->lock);
    while (!job->done && cond_wait_until(job->caller, &scheduler->lock, deadline))
        ;
    bool done = job->done;
    pthread_mutex_unlock(&scheduler->lock);
    return done;
}

void scheduler_await(struct scheduler *scheduler, struct job *job)
{
    const struct settings *settings = scheduler->settings;
    static thread_local struct spinner spinner;
    bool sleeps = !job->done && scheduler->any_moved && !spin_until(&spinner, is_done, job);
    /* The lock is taken even so, since whoever completed the job may still be using it. */
    while (!await_until(scheduler, job, job->withdrawn ? NEVER : interruption_due(settings)))
        if (interruption_wanted(settings))
            scheduler_withdraw(scheduler, job);
    if (sleeps)
        spin_woke(&spinner);
}

static const gpusum_error out_of_memory = {GPUSUM_SYSTEM, .message = "out of memory"};

static struct chunk *cut(struct scheduler *scheduler, struct job *job,
                         const struct cut_rules *rules)
{
    struct chunk *chunk = backlog_cut(&scheduler->backlog, job, rules);
    if (!chunk)
        lifecycle_fail_job(scheduler, job, &out_of_memory);
    return chunk;
}

static struct chunk *next_chunk(struct scheduler *scheduler, size_t load,
                                const struct cut_rules *rules)
{
    struct backlog *backlog = &scheduler->backlog;
    struct chunk *chunk = nullptr;
    LIST_EACH (struct chunk, parked, &backlog->parked, link) {
        bool moot = chunk_is_moot(parked);
        if (!moot && (chunk = backlog_cut_parked(backlog, parked, rules)))
            return chunk;
        list_remove(&parked->link);
        lifecycle_end_chunk(scheduler, parked, moot ? nullptr : &out_of_memory);
    }
    /* The first lanes to wake leave the others their shares. */
    if (load && load >= (backlog->load + scheduler->load_in_flight) / scheduler->pool.count)
        return nullptr;
    while (!chunk && !list_empty(&backlog->jobs))
        chunk = cut(scheduler, LIST_FIRST(&backlog->jobs, struct job, link), rules);
    return chunk;
}

static struct chunk_limit next_chunk_limit(struct scheduler *scheduler, const struct lane *lane,
                                           nanos now)
{
    return lane->moved ? (struct chunk_limit){SIZE_MAX, SIZE_MAX}
                       : window_next_chunk(window_of(scheduler, lane), now);
}

struct chunk *scheduler_take(struct scheduler *scheduler, struct lane *lane, struct job *only)
{
    struct chunk *chunk = nullptr;
    nanos now = clock_now();
    pthread_mutex_lock(&scheduler->lock);
    struct cut_rules rules = {next_chunk_limit(scheduler, lane, now), lane->connection->transport,
                              contact_id(&lane->route.contact)};
    if (rules.most.usual && only)
        chunk = only->issued < only->count ? cut(scheduler, only, &rules) : nullptr;
    else if (rules.most.usual)
        chunk = next_chunk(scheduler, lane->load, &rules);
    if (!only)
        lane_pool_assign(&scheduler->pool, lane, chunk ? WORKING : HUNGRY, true);
    if (chunk && !lane->moved)
        window_send(window_of(scheduler, lane), chunk, now);
    scheduler->load_in_flight += chunk ? chunk->load : 0;
    pthread_mutex_unlock(&scheduler->lock);
    return chunk;
}

/* True if lanes that the window held back should now be woken. The lane that made the attempt
 * will take the next chunk itself. */
static bool note_attempt(struct scheduler *scheduler, const struct chunk *chunk,
                         struct attempt attempt, nanos now)
{
    struct window *window = window_of(scheduler, attempt.lane);
    scheduler->load_in_flight -= chunk->load;
    if (attempt.lane->moved)
        return false;
    window_end(window, chunk, attempt.fate, now);
    if (attempt.reply)
        window_allow(window, attempt.reply->allowance, now);
    bool opened =
        window->held_back && window_room(window) >= chunk->load + scheduler->backlog.least_chunk;
    window->held_back &= !opened;
    return opened;
}

void scheduler_settle(struct scheduler *scheduler, struct chunk *chunk, struct attempt attempt,
                      const gpusum_error *outcome, char *text)
{
    gpusum_status status = outcome->status;
    gpusum_error out_of_range;
    bool for_total = chunk->jobs[0]->total;
    if (status == GPUSUM_RANGE && !for_total) {
        sum_range_error(&chunk->jobs[0]->spec, chunk->first + outcome->element, &out_of_range);
        outcome = &out_of_range;
    }
    nanos now = clock_now();
    /* A worker drops the pushes that stall, so one that is told to wait will get its turn. */
    if (attempt.fate == CHUNK_ANSWERED || (for_total && attempt.reply))
        scheduler->timeout.progress_at = now;
    bool good_pack = !status && chunk_is_pack(chunk);

    pthread_mutex_lock(&scheduler->lock);
    bool opened = note_attempt(scheduler, chunk, attempt, now);
    if (text)
        chunk->jobs[0]->text = text;
    if (!chunk_is_pack(chunk))
        lifecycle_end_chunk(scheduler, chunk, status ? outcome : nullptr);
    else if (status)
        lifecycle_unpack(scheduler, chunk, false);
    struct link *jobs = &scheduler->backlog.jobs;
    /* The next step of a push is for this lane, unless it is worth several. */
    bool spreads = for_total && !list_empty(jobs) &&
                   backlog_would_stripe(&scheduler->backlog, LIST_FIRST(jobs, struct job, link));
    if (opened || spreads || (status && status != GPUSUM_WAITING))
        unlock_and_call(scheduler, false);
    else
        pthread_mutex_unlock(&scheduler->lock);
    if (good_pack)
        lifecycle_complete_pack(scheduler, chunk);
}

void scheduler_park(struct scheduler *scheduler, struct chunk *chunk, struct attempt attempt)
{
    pthread_mutex_lock(&scheduler->lock);
    note_attempt(scheduler, chunk, attempt, clock_now());
    lifecycle_park(scheduler, chunk);
    unlock_and_call(scheduler, false);
}

void scheduler_greeted(struct scheduler *scheduler, struct lane *lane,
                       const struct wire_reply *reply, nanos latency)
{
    pthread_mutex_lock(&scheduler->lock);
    lane->moved = lane->connection->transport->shares_memory;
    if (lane->moved) {
        scheduler->any_moved = true;
        backlog_note_shared_memory(&scheduler->backlog);
    } else {
        window_greeted(window_of(scheduler, lane), latency);
        window_allow(window_of(scheduler, lane), reply->allowance, clock_now());
    }
    lane_pool_assign(&scheduler->pool, lane, WORKING, true);
    health_note(&scheduler->health, lane->endpoint, &(gpusum_error){GPUSUM_OK});
    /* Lanes that the window held back are of use in shared memory. */
    if (lane->moved && window_of(scheduler, lane)->held_back)
        unlock_and_call(scheduler, false);
    else
        pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_bytes_moved(struct scheduler *scheduler, struct lane *lane)
{
    pthread_mutex_lock(&scheduler->lock);
    if (!window_of(scheduler, lane)->failing)
        scheduler->timeout.progress_at = clock_now();
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_stand_down(struct scheduler *scheduler, struct lane *lane)
{
    pthread_mutex_lock(&scheduler->lock);
    if (lane->duty != BORROWED)
        lane_pool_assign(&scheduler->pool, lane, WORKING, false);
    unlock_and_call(scheduler, false);
}

void scheduler_report(struct scheduler *scheduler, struct lane *lane, const gpusum_error *trouble)
{
    bool ready = !trouble->status || trouble->status == GPUSUM_BUSY;
    pthread_mutex_lock(&scheduler->lock);
    if (lane->duty != BORROWED)
        lane_pool_assign(&scheduler->pool, lane, WORKING, ready);
    gpusum_status hopeless = health_note(&scheduler->health, lane->endpoint, trouble);
    if (hopeless) {
        gpusum_error cause = {.status = hopeless};
        health_describe(&scheduler->health, &cause);
        lifecycle_fail_backlog(scheduler, NEVER, &cause);
    }
    if (!ready)
        unlock_and_call(scheduler, true);
    else
        pthread_mutex_unlock(&scheduler->lock);
}

nanos scheduler_expire(struct scheduler *scheduler, nanos now)
{
    if (now >= scheduler->next_expiry) {
        gpusum_error cause;
        error_set(&cause, GPUSUM_TIMEOUT,
                  "no progress for %g s: ", seconds(scheduler->settings->timeout));
        pthread_mutex_lock(&scheduler->lock);
        health_describe(&scheduler->health, &cause);
        lifecycle_fail_backlog(scheduler, now, &cause);
        pthread_mutex_unlock(&scheduler->lock);
    }
    return scheduler->next_expiry;
}

bool scheduler_rest(struct scheduler *scheduler, struct lane *lane)
{
    pthread_mutex_lock(&scheduler->lock);
    bool rests =
        backlog_empty(&scheduler->backlog) || !next_chunk_limit(scheduler, lane, clock_now()).usual;
    lane_pool_assign(&scheduler->pool, lane, rests ? RESTING : WORKING, lane->state == LANE_READY);
    pthread_mutex_unlock(&scheduler->lock);
    return rests;
}

void scheduler_hand_back(struct scheduler *scheduler, struct lane *lane)
{
    struct wake_list wake;
    wake.count = 0;
    pthread_mutex_lock(&scheduler->lock);
    bool busy = lane->chunk_count;
    lane->ready = !busy && lane->state == LANE_READY;
    if (busy)
        lane_pool_call_one(&scheduler->pool, lane, &wake);
    else
        lane_pool_assign(&scheduler->pool, lane, RESTING, lane->ready);
    unlock_and_call(scheduler, false);
    wake_lanes(&wake);
}
