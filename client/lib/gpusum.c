/* The public functions: they check their arguments, and hand over to the rest of the library. */
#include <gpusum.h>

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/group.h"
#include "client/lib/snapshot.h"
#include "common/error.h"
#include "protocol/names.h"

struct gpusum_client {
    pid_t owner;
    struct settings settings;
    struct blocks blocks;
    struct completions completions;
    struct dispatcher dispatcher;
    struct totals totals;

    pthread_mutex_t lock;
    struct link groups, total_handles;
};

struct gpusum_total {
    gpusum_client *client;
    struct link link;
    struct total total;
};

struct gpusum_group {
    gpusum_client *client;
    struct link link;
    atomic_bool in_use;
    struct group *group;
};

static void restore_cancellation(const int *state)
{
    pthread_setcancelstate(*state, nullptr);
}

/* Holds off pthread_cancel until the function returns: the thread would leave locks held, and lanes
 * pointing into its stack. */
#define NO_CANCELLATION()                                                                          \
    [[gnu::cleanup(restore_cancellation)]] int cancel_state;                                       \
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state)

/* Opens a public function, and lets everything below count on an error to write to. */
#define ENTER(err)                                                                                 \
    NO_CANCELLATION();                                                                             \
    gpusum_error unwanted;                                                                         \
    if (!(err))                                                                                    \
        (err) = &unwanted;                                                                         \
    error_clear(err)

static gpusum_status check_call(const gpusum_client *client, const char *call, bool has_arguments,
                                gpusum_error *err)
{
    if (!client || !has_arguments)
        return FAIL(err, GPUSUM_INVALID, "%s: %s is NULL", call,
                    client ? "a required pointer" : "the client");
    if (client->owner != getpid())
        return FAIL(err, GPUSUM_INVALID, "%s: a client does not cross fork(); connect anew", call);
    return GPUSUM_OK;
}

/* Hands over an info's answer if `text` is not NULL. */
static gpusum_status query(gpusum_client *client, enum wire_operation operation, char **text,
                           gpusum_error *err)
{
    struct job *job;
    if (job_new_query(&job, operation, err))
        return GPUSUM_SYSTEM;
    dispatcher_run(&client->dispatcher, job);
    gpusum_status status = job_outcome(job, err);
    if (text && !status) {
        *text = job->text;
        job->text = nullptr;
    }
    job_free(job);
    return status;
}

static gpusum_status start(gpusum_client *client, const char *endpoints,
                           const gpusum_options *options, gpusum_error *err)
{
    client->owner = getpid();
    pthread_mutex_init(&client->lock, nullptr);
    list_init(&client->groups);
    list_init(&client->total_handles);
    totals_init(&client->totals, &client->dispatcher, &client->blocks);
    gpusum_status status;
    if ((status = completions_open(&client->completions, err)) ||
        (status = settings_read(&client->settings, endpoints, options, err)) ||
        (status = dispatcher_open(&client->dispatcher, &client->settings, &client->blocks,
                                  &client->completions, err)))
        return status;
    blocks_init(&client->blocks, &client->settings, client->dispatcher.stop_fd);
    return query(client, WIRE_PING, nullptr, err);
}

gpusum_status gpusum_connect(gpusum_client **client, const char *endpoints,
                             const gpusum_options *options, gpusum_error *err)
{
    ENTER(err);
    if (!client)
        return FAIL(err, GPUSUM_INVALID, "gpusum_connect: the place for the client is NULL");
    if (!(*client = calloc(1, sizeof **client)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    gpusum_status status = start(*client, endpoints, options, err);
    if (status) {
        gpusum_close(*client);
        *client = nullptr;
    }
    return status;
}

void gpusum_close(gpusum_client *client)
{
    if (!client || client->owner != getpid())
        return;
    NO_CANCELLATION();
    LIST_EACH (gpusum_group, group, &client->groups, link)
        gpusum_group_leave(group);
    LIST_EACH (gpusum_total, total, &client->total_handles, link)
        free(total);
    dispatcher_close(&client->dispatcher);
    totals_close(&client->totals);
    completions_close(&client->completions);
    blocks_destroy(&client->blocks);
    settings_free(&client->settings);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

gpusum_status gpusum_sum(gpusum_client *client, const gpusum_job *job, gpusum_error *err)
{
    ENTER(err);
    struct link accepted;
    gpusum_status status;
    if ((status = check_call(client, __func__, job, err)) ||
        (status = jobs_new(&accepted, job, 1, &client->blocks, err)))
        return status;
    return dispatcher_finish(&client->dispatcher, &client->blocks,
                             LIST_FIRST(&accepted, struct job, link), err);
}

gpusum_status gpusum_add(gpusum_client *client, gpusum_type type, const void *a, const void *b,
                         void *out, size_t count, gpusum_error *err)
{
    gpusum_job job = {.type = type, .count = count, .out = out, .a = a, .b = b};
    return gpusum_sum(client, &job, err);
}

static gpusum_status check_batch(const gpusum_client *client, const char *call, const void *jobs,
                                 size_t count, gpusum_error *err)
{
    gpusum_status status = check_call(client, call, jobs || !count, err);
    if (!status && count > GPUSUM_MAX_JOBS)
        return FAIL(err, GPUSUM_LIMIT, "a batch has at most %d jobs, not %zu", GPUSUM_MAX_JOBS,
                    count);
    return status;
}

gpusum_status gpusum_submit(gpusum_client *client, const gpusum_job *jobs, size_t count,
                            gpusum_error *err)
{
    ENTER(err);
    gpusum_status status = check_batch(client, __func__, jobs, count, err);
    struct link accepted;
    if (status || (status = jobs_new(&accepted, jobs, count, &client->blocks, err)))
        return status;
    status = scheduler_submit(&client->dispatcher.scheduler, &accepted, count, err);
    if (status)
        jobs_free(&accepted);
    return status;
}

gpusum_status gpusum_wait(gpusum_client *client, gpusum_completion *completions, size_t capacity,
                          size_t *count, int timeout_ms, gpusum_error *err)
{
    ENTER(err);
    if (count)
        *count = 0;
    if (check_call(client, __func__, count && (completions || !capacity), err))
        return GPUSUM_INVALID;
    nanos deadline = timeout_ms < 0 ? NEVER : clock_now() + timeout_ms * MILLISECOND;
    *count = completions_collect(&client->completions, completions, capacity, deadline);
    return GPUSUM_OK;
}

gpusum_status gpusum_withdraw(gpusum_client *client, gpusum_error *err)
{
    ENTER(err);
    if (check_call(client, __func__, true, err))
        return GPUSUM_INVALID;
    scheduler_withdraw(&client->dispatcher.scheduler, nullptr);
    totals_withdraw(&client->totals);
    return GPUSUM_OK;
}

int gpusum_fd(const gpusum_client *client)
{
    return client ? client->completions.fd : -1;
}

/* `device` is NULL for the host's memory. */
static gpusum_status make_block(gpusum_client *client, const char *call, const int *device,
                                size_t bytes, void **pointer, gpusum_error *err)
{
    ENTER(err);
    if (pointer)
        *pointer = nullptr;
    struct gpu *gpu = nullptr;
    if (check_call(client, call, pointer, err) ||
        (device && gpus_get(&client->blocks.gpus, *device, &gpu, err)))
        return err->status;
    /* Whether an ipc worker can share the block is known only once it has answered. */
    const struct settings *settings = &client->settings;
    bool waits = settings->endpoints.count == 1 && settings->endpoints.items[0].path &&
                 !settings->socket_only;
    gpusum_status status = waits ? query(client, WIRE_PING, nullptr, err) : GPUSUM_OK;
    return status ? status : blocks_alloc(&client->blocks, gpu, bytes, pointer, err);
}

gpusum_status gpusum_alloc(gpusum_client *client, size_t bytes, void **pointer, gpusum_error *err)
{
    return make_block(client, __func__, nullptr, bytes, pointer, err);
}

gpusum_status gpusum_alloc_gpu(gpusum_client *client, int device, size_t bytes, void **pointer,
                               gpusum_error *err)
{
    return make_block(client, __func__, &device, bytes, pointer, err);
}

gpusum_status gpusum_free(gpusum_client *client, void *pointer, gpusum_error *err)
{
    ENTER(err);
    if (check_call(client, __func__, true, err))
        return GPUSUM_INVALID;
    return pointer ? blocks_free(&client->blocks, pointer, err) : GPUSUM_OK;
}

gpusum_status gpusum_group_join(gpusum_client *client, const char *name, unsigned rank,
                                unsigned size, gpusum_group **group, gpusum_error *err)
{
    ENTER(err);
    if (group)
        *group = nullptr;
    if (check_call(client, __func__, name && group, err))
        return GPUSUM_INVALID;
    gpusum_group *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (group_join(&made->group, &client->settings, &client->blocks, name, rank, size, err)) {
        free(made);
        return err->status;
    }
    made->client = client;
    pthread_mutex_lock(&client->lock);
    list_append(&client->groups, &made->link);
    pthread_mutex_unlock(&client->lock);
    *group = made;
    return GPUSUM_OK;
}

gpusum_status gpusum_all_reduce(gpusum_group *group, const gpusum_job *job, gpusum_error *err)
{
    ENTER(err);
    if (!group)
        return FAIL(err, GPUSUM_INVALID, "gpusum_all_reduce: the group is NULL");
    if (check_call(group->client, __func__, job, err))
        return GPUSUM_INVALID;
    if (atomic_exchange(&group->in_use, true))
        return FAIL(err, GPUSUM_INVALID,
                    "another thread is in an all-reduce of this group; the ranks could not agree "
                    "on their order");
    gpusum_status status = group_all_reduce(group->group, job, err);
    group->in_use = false;
    return status;
}

void gpusum_group_leave(gpusum_group *group)
{
    if (!group || group->client->owner != getpid())
        return;
    NO_CANCELLATION();
    pthread_mutex_lock(&group->client->lock);
    list_remove(&group->link);
    pthread_mutex_unlock(&group->client->lock);
    group_leave(group->group);
    free(group);
}

typedef gpusum_status total_finder(struct total *total, struct totals *totals, const char *name,
                                   gpusum_error *err);

static gpusum_status make_handle(gpusum_client *client, const char *call, total_finder *find,
                                 const char *name, gpusum_total **total, gpusum_error *err)
{
    ENTER(err);
    if (total)
        *total = nullptr;
    if (check_call(client, call, name && total, err))
        return GPUSUM_INVALID;
    gpusum_total *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (find(&made->total, &client->totals, name, err)) {
        free(made);
        return err->status;
    }
    made->client = client;
    pthread_mutex_lock(&client->lock);
    list_append(&client->total_handles, &made->link);
    pthread_mutex_unlock(&client->lock);
    *total = made;
    return GPUSUM_OK;
}

gpusum_status gpusum_total_create(gpusum_client *client, const char *name, gpusum_total **total,
                                  gpusum_error *err)
{
    return make_handle(client, __func__, total_create, name, total, err);
}

gpusum_status gpusum_total_open(gpusum_client *client, const char *name, gpusum_total **total,
                                gpusum_error *err)
{
    return make_handle(client, __func__, total_open, name, total, err);
}

static gpusum_status check_total(const gpusum_total *total, const char *call, gpusum_error *err)
{
    return total ? GPUSUM_OK : FAIL(err, GPUSUM_INVALID, "%s: the total is NULL", call);
}

gpusum_status gpusum_total_push(gpusum_total *total, const gpusum_push *push, gpusum_error *err)
{
    ENTER(err);
    if (check_total(total, __func__, err) || check_call(total->client, __func__, push, err))
        return GPUSUM_INVALID;
    return total_push(&total->total, push, err);
}

gpusum_status gpusum_total_submit(gpusum_total *total, const gpusum_push *pushes, size_t count,
                                  gpusum_error *err)
{
    ENTER(err);
    if (check_total(total, __func__, err) ||
        check_batch(total->client, __func__, pushes, count, err))
        return err->status;
    return total_submit(&total->total, pushes, count, err);
}

gpusum_status gpusum_total_pull(gpusum_total *total, const gpusum_pull *how,
                                gpusum_snapshot **snapshot, gpusum_error *err)
{
    ENTER(err);
    if (snapshot)
        *snapshot = nullptr;
    if (check_total(total, __func__, err) || check_call(total->client, __func__, snapshot, err))
        return GPUSUM_INVALID;
    return snapshot_take(snapshot, &total->total, how ? how : &(gpusum_pull){0}, err);
}

gpusum_status gpusum_snapshot_read(gpusum_snapshot *snapshot, uint64_t offset, void *to,
                                   size_t bytes, gpusum_error *err)
{
    return gpusum_snapshot_read_gpu(snapshot, offset, to, bytes, nullptr, err);
}

gpusum_status gpusum_snapshot_read_gpu(gpusum_snapshot *snapshot, uint64_t offset, void *to,
                                       size_t bytes, const gpusum_gpu *gpu, gpusum_error *err)
{
    ENTER(err);
    if (!snapshot || (!to && bytes))
        return FAIL(err, GPUSUM_INVALID, "gpusum_snapshot_read: a required pointer is NULL");
    return snapshot_read(snapshot, offset, to, bytes, gpu, err);
}

void gpusum_snapshot_free(gpusum_snapshot *snapshot)
{
    NO_CANCELLATION();
    if (snapshot)
        snapshot_free(snapshot);
}

gpusum_status gpusum_total_drop(gpusum_client *client, const char *name, gpusum_error *err)
{
    ENTER(err);
    if (check_call(client, __func__, name, err))
        return GPUSUM_INVALID;
    return total_drop(&client->totals, name, err);
}

void gpusum_total_close(gpusum_total *total)
{
    if (!total || total->client->owner != getpid())
        return;
    pthread_mutex_lock(&total->client->lock);
    list_remove(&total->link);
    pthread_mutex_unlock(&total->client->lock);
    free(total);
}

gpusum_status gpusum_info(gpusum_client *client, char **json, gpusum_error *err)
{
    ENTER(err);
    if (json)
        *json = nullptr;
    if (check_call(client, __func__, json, err))
        return GPUSUM_INVALID;
    return query(client, WIRE_INFO, json, err);
}

const char *gpusum_status_name(gpusum_status status)
{
    return status_name(status);
}
