#include "client/lib/total.h"

#include <stdlib.h>

#include "common/hash.h"
#include "common/random.h"

/* A waiting request holds one of a lane's few places, so it gives that up now and then. */
enum { LONGEST_WAIT_MS = 1000 };

/* How many more connections show whether an endpoint leads to several workers. */
enum { PROBES = 4 };

/* Lanes to one endpoint. */
struct total_lanes {
    struct settings settings;
    struct dispatcher dispatcher;
};

static void close_lanes(struct total_lanes *lanes)
{
    if (!lanes)
        return;
    dispatcher_close(&lanes->dispatcher);
    settings_free(&lanes->settings);
    free(lanes);
}

/* Without `for_pushes` it has just one lane. */
static gpusum_status open_lanes(struct total_lanes **opened, struct totals *totals, unsigned place,
                                bool for_pushes, gpusum_error *err)
{
    const struct scheduler *main = &totals->main->scheduler;
    struct total_lanes *lanes = calloc(1, sizeof *lanes);
    if (!lanes)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    lanes->settings = settings_for_one(main->settings, place);
    if (!for_pushes)
        lanes->settings.lanes = 1;
    if (dispatcher_open(&lanes->dispatcher, &lanes->settings, totals->blocks, main->completions,
                        err)) {
        close_lanes(lanes);
        return err->status;
    }
    *opened = lanes;
    return GPUSUM_OK;
}

void totals_init(struct totals *totals, struct dispatcher *main, struct blocks *blocks)
{
    *totals = (struct totals){main, blocks, .lock = PTHREAD_MUTEX_INITIALIZER};
    senders_init(&totals->senders);
}

void totals_close(struct totals *totals)
{
    for (size_t i = 0; i < COUNT_OF(totals->by_place); i++)
        close_lanes(totals->by_place[i]);
    senders_free(&totals->senders);
    pthread_mutex_destroy(&totals->lock);
}

void totals_withdraw(struct totals *totals)
{
    pthread_mutex_lock(&totals->lock);
    for (size_t i = 0; i < COUNT_OF(totals->by_place); i++)
        if (totals->by_place[i])
            scheduler_withdraw(&totals->by_place[i]->dispatcher.scheduler, nullptr);
    pthread_mutex_unlock(&totals->lock);
}

static unsigned place_of(const struct totals *totals, const char *name)
{
    return hash_text(name) % totals->main->scheduler.settings->endpoints.count;
}

/* Fills in all but the total's id. */
static gpusum_status locate(struct total *total, struct totals *totals, const char *name,
                            gpusum_error *err)
{
    *total = (struct total){totals->main,
                            {{.wait_ms = LONGEST_WAIT_MS}, &totals->senders, totals->blocks}};
    if (wire_set_name(total->target.table.name, name, "a total", err))
        return GPUSUM_INVALID;
    if (totals->main->scheduler.settings->endpoints.count == 1)
        return GPUSUM_OK;
    unsigned place = place_of(totals, name);
    struct total_lanes **lanes = &totals->by_place[place];
    pthread_mutex_lock(&totals->lock);
    gpusum_status status = *lanes ? GPUSUM_OK : open_lanes(lanes, totals, place, true, err);
    if (!status)
        total->dispatcher = &(*lanes)->dispatcher;
    pthread_mutex_unlock(&totals->lock);
    return status;
}

gpusum_status total_ask(struct dispatcher *dispatcher, enum wire_operation operation,
                        const struct sum_spec *spec, struct total_request *request,
                        gpusum_error *err)
{
    struct job *job = job_new_blank(0, nullptr);
    if (!job)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    job->total = request;
    do {
        job_set_step(job, operation, nullptr, 0, 1);
        if (spec)
            job->spec = *spec;
        job->done = false;
        dispatcher_run(dispatcher, job);
    } while (job->status == GPUSUM_WAITING && !job->element);
    gpusum_status status = job_outcome(job, err);
    job_free(job);
    return status;
}

static gpusum_status ask(struct total *total, enum wire_operation operation, gpusum_error *err)
{
    struct total_request request = {.table = total->target.table};
    if (total_ask(total->dispatcher, operation, nullptr, &request, err))
        return err->status;
    total->target.table.total = request.facts.total;
    return GPUSUM_OK;
}

static gpusum_status identify(struct dispatcher *dispatcher, uint64_t *worker, gpusum_error *err)
{
    struct total_request request = {.table.wait_ms = LONGEST_WAIT_MS};
    gpusum_status status = total_ask(dispatcher, WIRE_FIND, nullptr, &request, err);
    *worker = request.facts.worker;
    return status;
}

/* Sets `*differ` if several connections that are open together reach different workers. */
static gpusum_status probe(struct totals *totals, unsigned place, bool *differ, gpusum_error *err)
{
    struct total_lanes *probes[PROBES] = {0};
    uint64_t workers[PROBES];
    gpusum_status status = GPUSUM_OK;
    *differ = false;
    for (unsigned i = 0; !status && !*differ && i < PROBES; i++)
        if (!(status = open_lanes(&probes[i], totals, place, false, err)) &&
            !(status = identify(&probes[i]->dispatcher, &workers[i], err)))
            *differ = workers[i] != workers[0];
    for (unsigned i = 0; i < PROBES; i++)
        close_lanes(probes[i]);
    return status;
}

/* Behind a balancer, two workers could each be given a total of this name, and each get some of the
 * pushes. A worker that restarts during the probe looks the same, so it takes two to be sure. */
static gpusum_status check_one_worker(struct totals *totals, const struct total *total,
                                      gpusum_error *err)
{
    const struct scheduler *scheduler = &total->dispatcher->scheduler;
    const struct endpoint *endpoint = scheduler->settings->endpoints.items;
    unsigned place = place_of(totals, total->target.table.name);
    if (scheduler->any_moved || totals->one_worker[place])
        return GPUSUM_OK;
    bool differ;
    if (probe(totals, place, &differ, err) || (differ && probe(totals, place, &differ, err)))
        return err->status;
    if (differ)
        return FAIL(err, GPUSUM_INVALID,
                    "%s leads to several workers, and a total must be on one; list the workers' "
                    "own endpoints in place of the balancer's",
                    endpoint->name);
    totals->one_worker[place] = true;
    return GPUSUM_OK;
}

gpusum_status total_create(struct total *total, struct totals *totals, const char *name,
                           gpusum_error *err)
{
    if (locate(total, totals, name, err) || check_one_worker(totals, total, err) ||
        random_id(&total->target.table.sender, err))
        return err->status;
    return ask(total, WIRE_CREATE, err);
}

gpusum_status total_open(struct total *total, struct totals *totals, const char *name,
                         gpusum_error *err)
{
    return locate(total, totals, name, err) ? err->status : ask(total, WIRE_FIND, err);
}

/* It goes by the id, so that a request which is sent again cannot drop a successor. A lost total
 * answers to any. */
gpusum_status total_drop(struct totals *totals, const char *name, gpusum_error *err)
{
    struct total total;
    gpusum_status status = total_open(&total, totals, name, err);
    if (status == GPUSUM_LOST)
        status = random_id(&total.target.table.total, err);
    return status ? status : ask(&total, WIRE_DROP, err);
}

gpusum_status total_push(const struct total *total, const gpusum_push *push, gpusum_error *err)
{
    struct job *job;
    if (push_new(&job, &total->target, push, err))
        return err->status;
    return dispatcher_finish(total->dispatcher, total->target.blocks, job, err);
}

gpusum_status total_submit(const struct total *total, const gpusum_push *pushes, size_t count,
                           gpusum_error *err)
{
    struct link jobs;
    list_init(&jobs);
    gpusum_status status = GPUSUM_OK;
    for (size_t i = 0; !status && i < count; i++) {
        struct job *job;
        if (!(status = push_new(&job, &total->target, &pushes[i], err)))
            list_append(&jobs, &job->link);
        else if (count > 1)
            error_set(err, status, "push %zu: %s", i, err->message);
    }
    if (status || (status = scheduler_submit(&total->dispatcher->scheduler, &jobs, count, err)))
        jobs_free(&jobs);
    return status;
}
