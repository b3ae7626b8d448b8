/* The ZeroMQ transport: one thread, which owns the ROUTER and all that goes with it. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/error.h"
#include "service/transport/zmq/memory_guard.h"
#include "service/transport/zmq/requests.h"
#include "service/transport/zmq/stalls.h"

/* How often the watches run. They count ticks, not time, so a worker that was itself suspended does
 * not blame its clients. */
constexpr nanos TICK = 50 * MILLISECOND;

/* Closing a socket that has unread input resets it, and the client loses the replies that it has
 * yet to read. So the worker leaves only after clients have been quiet for this long. */
constexpr nanos QUIET = 200 * MILLISECOND;

enum { MESSAGES_A_TURN = 32 };

enum source { FROM_CLIENTS, FROM_THREADS, FROM_MONITOR, FROM_ZAP, SOURCE_COUNT };

struct zmq_transport {
    struct transport transport;
    pthread_t thread;
    atomic_bool draining, drained, stopping;

    /* The thread's own. */
    struct router router;
    struct connections connections;
    struct peers peers;
    struct requests requests;
    struct memory_guard guard;
    struct message message;
    nanos tick_at, active_at;
};

/* True if more may be waiting. */
static bool take_messages(struct zmq_transport *self)
{
    for (int taken = 0; taken < MESSAGES_A_TURN; taken++) {
        if (!router_receive(&self->router, &self->message))
            return false;
        self->active_at = clock_now();
        requests_take(&self->requests, &self->message, self->active_at);
        message_close(&self->message);
    }
    return true;
}

/* Runs the watches. With no clients and nothing left to tidy, the thread then sleeps for good. */
static void tick(struct zmq_transport *self, nanos now)
{
    const struct transport_context *context = self->transport.context;
    connections_update(&self->connections);
    connections_watch(&self->connections);
    peers_tick(&self->peers, TICK);
    struct stall_rules rules = {
        .patience = context->config->limits.stall,
        .others_wait = clients_tick(&context->operations->clients, TICK),
        .short_of_memory = self->guard.over,
    };
    stalls_tick(&self->peers, &self->connections, rules, TICK);
    bool tidying =
        memory_guard_tick(&self->guard, &self->connections, requests_allowance(&self->requests),
                          TICK, now - self->active_at < 2 * TICK);
    bool needed = tidying || self->connections.open || !list_empty(&self->peers.all);
    self->tick_at = needed ? now + TICK : NEVER;
}

static void *serve(void *arg)
{
    struct zmq_transport *self = arg;
    const struct transport_context *context = self->transport.context;
    self->requests.thread = pthread_self();
    struct pollfd sources[SOURCE_COUNT] = {
        [FROM_CLIENTS].fd = zmqx_fd(self->router.socket),
        [FROM_THREADS].fd = self->requests.wake_fd,
        [FROM_MONITOR].fd = zmqx_fd(self->router.monitor),
        [FROM_ZAP].fd = self->router.zap ? zmqx_fd(self->router.zap) : -1,
    };
    /* A ZeroMQ descriptor signals only after a receive has found nothing, so begin with those. */
    for (int i = 0; i < SOURCE_COUNT; i++)
        sources[i].events = sources[i].revents = sources[i].fd < 0 ? 0 : POLLIN;

    for (;;) {
        nanos now = clock_now();
        if (sources[FROM_ZAP].revents)
            context->stats->drops[DROP_KEY] +=
                router_check_keys(&self->router, &context->config->security);
        if (sources[FROM_MONITOR].revents)
            connections_update(&self->connections);
        if (sources[FROM_THREADS].revents)
            requests_send_answered(&self->requests);
        if (sources[FROM_MONITOR].revents || sources[FROM_THREADS].revents)
            self->active_at = now;
        if (self->stopping)
            return nullptr;
        if (now >= self->tick_at)
            tick(self, now);

        /* Last, because a send can use up the signal of a message that has arrived. */
        bool more = take_messages(self), draining = self->draining;
        if (draining)
            self->drained = (!self->connections.open || now - self->active_at >= QUIET) &&
                            peers_are_settled(&self->peers);
        if (self->active_at >= now || draining)
            self->tick_at = MIN(self->tick_at, now + TICK);
        poll(sources, SOURCE_COUNT, more ? 0 : clock_poll_timeout(self->tick_at));
    }
}

static void free_transport(struct zmq_transport *self)
{
    router_close(&self->router);
    peers_free(&self->peers);
    connections_free(&self->connections);
    memory_guard_close(&self->guard);
    close_if_open(self->requests.wake_fd);
    free(self);
}

static gpusum_status open_parts(struct zmq_transport *self, gpusum_error *err)
{
    const struct transport_context *context = self->transport.context;
    peers_init(&self->peers, &context->operations->clients);
    self->requests = (struct requests){
        .context = context,
        .peers = &self->peers,
        .connections = &self->connections,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    list_init(&self->requests.answered);
    if (wake_fd_open(&self->requests.wake_fd, err) ||
        memory_guard_open(&self->guard, context->stats, err) ||
        router_open(&self->router, context->config, context->listeners, err))
        return GPUSUM_SYSTEM;
    self->requests.socket = self->router.socket;
    self->connections =
        (struct connections){.monitor = self->router.monitor, .stats = context->stats};
    return GPUSUM_OK;
}

static gpusum_status start(struct transport **transport, const struct transport_context *context,
                           gpusum_error *err)
{
    struct zmq_transport *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    self->transport.context = context;
    if (open_parts(self, err) || thread_start(&self->thread, "zmq", serve, self, err)) {
        free_transport(self);
        return GPUSUM_SYSTEM;
    }
    *transport = &self->transport;
    return GPUSUM_OK;
}

static bool drained(struct transport *transport)
{
    struct zmq_transport *self = CONTAINER_OF(transport, struct zmq_transport, transport);
    if (!atomic_exchange(&self->draining, true))
        eventfd_write(self->requests.wake_fd, 1);
    return self->drained;
}

/* libzmq aborts if a client hangs up while the ROUTER is being closed with a half-sent reply. */
static bool stop(struct transport *transport)
{
    struct zmq_transport *self = CONTAINER_OF(transport, struct zmq_transport, transport);
    self->stopping = true;
    eventfd_write(self->requests.wake_fd, 1);
    pthread_join(self->thread, nullptr);
    if (!peers_are_settled(&self->peers))
        return false;
    free_transport(self);
    return true;
}

const struct transport_ops zmq_transport = {start, drained, stop};
