/* The worker's life: start its parts, watch the signals and the devices, drain, and stop. */
#include "service/server.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>

#include <systemd/sd-daemon.h>

#include "common/descriptors.h"
#include "common/error.h"
#include "service/config/memory_budget.h"
#include "service/observe/log.h"
#include "service/observe/metrics.h"
#include "service/observe/trace.h"
#include "service/operations/work.h"
#include "service/reload.h"
#include "service/signals.h"
#include "service/transport/transport.h"
#include "service/transport/zmq/memory_guard.h"

/* How often busy devices are watched. That counts ticks, not time, so a worker that was itself
 * suspended does not blame its GPU. */
constexpr nanos TICK = 50 * MILLISECOND;

/* How often a draining worker asks its transports whether it may leave. */
constexpr nanos DRAIN_TICK = 2 * MILLISECOND;

/* They stop in reverse order. Requests on a socket may use blocks, so the sockets go first. */
static const struct transport_ops *const transport_kinds[] = {&shm_transport, &zmq_transport};

struct server {
    const struct config *config;
    struct stats stats;
    struct listeners listeners;
    struct timeline *timeline;
    struct engine engine;
    struct reloader reloader;
    struct operations operations;
    struct metrics *metrics;
    struct transport_context context;
    struct transport *transports[COUNT_OF(transport_kinds)];

    int signals;
    nanos watch_at;
    nanos abandon_at, leave_at; /* NEVER until it drains */
    bool abandoned;             /* devices may be stuck, so it cannot tidy up */
};

static void log_devices(const struct devices *devices)
{
    if (*devices->note)
        log_warning("%s", devices->note);
    for (unsigned i = 0; i <= devices->gpus; i++)
        if (devices->items[i].listed)
            log_info("device %s: %s", devices->items[i].counters->name,
                     devices->items[i].description);
}

static gpusum_status start_engine(struct server *server, const struct config_origin *origin,
                                  gpusum_error *err)
{
    const struct config *config = server->config;
    struct device_choice choice = {config->devices.items, config->devices.count,
                                   memory_budget().staging, &server->stats.engine,
                                   server->timeline};
    gpusum_status status = engine_start(&server->engine, &choice, &config->pipeline, err);
    if (status)
        return status;
    log_devices(&server->engine.devices);
    log_pipeline("pipeline", &config->pipeline);
    server->reloader = (struct reloader){config, origin, &server->engine, .stats = &server->stats};
    return reloader_start(&server->reloader, err);
}

static gpusum_status start_transports(struct server *server, gpusum_error *err)
{
    const struct config *config = server->config;
    struct stats *stats = &server->stats;
    /* libzmq aborts when it runs out, so much is left to spare. */
    size_t descriptors = descriptors_raise_limit() / 4;
    if (descriptors < config->limits.connections)
        log_warning("the limit on open files allows only %zu connections", descriptors);
    stats->connections.limit = MIN(config->limits.connections, descriptors);
    stats->memory.limit = config->limits.memory;
    stats->shared_memory.limit = config->limits.shared_memory;
    stats->gpu_memory.limit = config->limits.gpu_memory;
    gpusum_error warning;
    if (!config_fits_memory(config, &warning))
        log_warning("%s", warning.message);

    gpusum_status status =
        operations_open(&server->operations, config, &server->engine, stats, err);
    server->context = (struct transport_context){config, &server->listeners, &server->operations,
                                                 stats, .descriptors = descriptors};
    stats->state = WORKER_READY; /* for the requests that are already waiting */
    for (size_t i = 0; !status && i < COUNT_OF(transport_kinds); i++)
        status = transport_kinds[i]->start(&server->transports[i], &server->context, err);
    return status;
}

static gpusum_status start(struct server *server, const struct config_origin *origin,
                           const char *trace_path, gpusum_error *err)
{
    const struct config *config = server->config;
    threads_prepare();
    gpusum_status status;
    if ((status = signals_catch(&server->signals, err)) ||
        (status = listeners_open(&server->listeners, config, err)) ||
        (trace_path && (status = trace_open(&server->timeline, trace_path, err))) ||
        (status = start_engine(server, origin, err)) ||
        (config->metrics_listen &&
         (status = metrics_start(&server->metrics, config->metrics_listen, &server->stats, err))) ||
        (status = start_transports(server, err)) ||
        (status = totals_thread_start(&server->operations.totals, err)))
        return status;
    for (size_t i = 0; i < config->listen.count; i++)
        log_info("listening on %s%s", config->listen.items[i],
                 config->security.key ? " with CURVE" : "");
    sd_notify(0, "READY=1");
    log_info("worker ready");
    return GPUSUM_OK;
}

/* False if a transport still has requests or replies, so that nothing more can be tidied up. */
static bool stop(struct server *server)
{
    for (size_t i = COUNT_OF(transport_kinds); i--;)
        if (server->transports[i] && !transport_kinds[i]->stop(server->transports[i]))
            return false;
    operations_close(&server->operations);
    metrics_stop(server->metrics);
    reloader_stop(&server->reloader);
    engine_stop(&server->engine);
    trace_close(server->timeline);
    listeners_close(&server->listeners);
    close(server->signals);
    return true;
}

/* The last fifth of the time is for clients to read what they are told. */
static void drain(struct server *server, enum worker_state state)
{
    server->stats.state = MAX(server->stats.state, state);
    if (server->leave_at != NEVER)
        return;
    sd_notify(0, "STOPPING=1");
    /* First, since a fold must end while the devices still take work. A GPU may have hung. */
    totals_thread_stop(&server->operations.totals,
                       server->engine.devices.gpus ? 2 * server->config->limits.device : NEVER);
    nanos now = clock_now(), allowed = server->config->limits.drain;
    server->abandon_at = now + allowed / 5 * 4;
    server->leave_at = now + allowed;
}

static void take_signal(struct server *server)
{
    struct signalfd_siginfo signal;
    if (read(server->signals, &signal, sizeof signal) == sizeof signal) {
        log_info("draining");
        drain(server, WORKER_DRAINING);
    }
}

static void watch_devices(struct server *server, nanos now)
{
    bool again, due = now >= server->watch_at;
    gpusum_error err;
    if (queue_watch(server->engine.queue, due ? TICK : 0, server->config->limits.device, &again,
                    &err)) {
        log_error("%s", err.message);
        drain(server, WORKER_FAILED);
        work_abandon(&server->operations, err.message);
        server->abandoned = true;
    }
    server->watch_at = again && !server->abandoned ? now + TICK : NEVER;
}

static bool may_leave(struct server *server, nanos now)
{
    static const char *const late = "the worker stopped with sums unfinished after limits.drain";
    if (now >= server->abandon_at && work_abandon(&server->operations, late)) {
        log_error("%s", late);
        server->abandoned = true;
    }
    bool drained = true;
    for (size_t i = 0; i < COUNT_OF(transport_kinds); i++)
        drained &= transport_kinds[i]->drained(server->transports[i]);
    return drained || now >= server->leave_at;
}

static void serve(struct server *server)
{
    struct meetings *meetings = &server->operations.meetings;
    nanos now = 0, meetings_due = NEVER;
    while (server->leave_at == NEVER || !may_leave(server, now)) {
        struct pollfd fds[] = {
            {server->signals, POLLIN, 0},
            {server->abandoned ? -1 : queue_fd(server->engine.queue), POLLIN, 0},
            {meetings->wake_fd, POLLIN, 0},
        };
        nanos wake_at =
            server->leave_at == NEVER ? MIN(server->watch_at, meetings_due) : now + DRAIN_TICK;
        poll(fds, COUNT_OF(fds), clock_poll_timeout(wake_at));
        now = clock_now();
        if (fds[0].revents)
            take_signal(server);
        if (!server->abandoned && (fds[1].revents || now >= server->watch_at))
            watch_devices(server, now);
        bool draining = server->leave_at != NEVER;
        if (fds[2].revents || now >= meetings_due || draining)
            meetings_due = meetings_expire(meetings, draining ? NEVER : now);
    }
}

/* The sockets stay bound meanwhile, so that no successor can start before its totals are there. */
static bool save_totals(struct server *server)
{
    struct totals_thread *totals = &server->operations.totals;
    if (totals_thread_stop(totals, 0))
        return totals_save(&totals->totals);
    log_error("the totals are lost: a GPU has not let go of them");
    return false;
}

gpusum_status server_run(const struct config *config, const struct config_origin *origin,
                         const char *trace_path, gpusum_error *err)
{
    memory_guard_tune_malloc();
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    server->config = config;
    server->watch_at = server->abandon_at = server->leave_at = NEVER;

    log_info("gpu-sumd " GPUSUM_VERSION);
    gpusum_status status = start(server, origin, trace_path, err);
    if (!status)
        serve(server);
    bool saved = save_totals(server);
    if (!status) {
        log_info("stopped");
        trace_finish(server->timeline);
        listeners_unlink(&server->listeners);
        if (server->abandoned || !saved)
            _exit(saved && server->stats.state != WORKER_FAILED ? EXIT_SUCCESS : EXIT_FAILURE);
        /* Tidying up may wait for CUDA, and is not worth outstaying limits.drain for. */
        signals_exit_after(MAX(server->leave_at - clock_now(), MILLISECOND));
    }
    if (!stop(server))
        _exit(status ? EXIT_FAILURE : EXIT_SUCCESS);
    signals_exit_after(0);
    free(server);
    return status;
}
