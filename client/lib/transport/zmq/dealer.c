#include "client/lib/transport/zmq/dealer.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sockets.h"
#include "common/zmqx.h"
#include "protocol/wire.h"

/* With reconnection switched off libzmq reports no failure to connect, so it is put off instead. */
enum { NEVER_MS = 1 << 29 };

enum {
    EVENTS = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
             ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
             ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL
};

/* A connection takes eleven; the rest allow for the caller's other threads. */
enum { DESCRIPTORS = 16 };

static const struct dealer closed = {
    .socket_fd = -1, .monitor_fd = -1, .kernel_fd = -1, .spare_fd = -1};

struct target {
    char text[NI_MAXHOST + 32];
    union {
        struct sockaddr any;
        struct sockaddr_in6 internet;
        struct sockaddr_un local;
    } address;
};

/* libzmq would try only a name's first address, and would not say why a look-up failed. */
static gpusum_status look_up(const struct endpoint *endpoint, unsigned choice,
                             struct target *target, gpusum_error *err)
{
    struct addrinfo *first, hints = {.ai_socktype = SOCK_STREAM};
    int code = getaddrinfo(endpoint->host, endpoint->port, &hints, &first);
    if (code)
        return FAIL(err, GPUSUM_TIMEOUT, "cannot look up the host: %s", gai_strerror(code));
    unsigned count = 1;
    for (const struct addrinfo *at = first->ai_next; at; at = at->ai_next)
        count++;
    const struct addrinfo *chosen = first;
    for (choice %= count; choice; choice--)
        chosen = chosen->ai_next;

    char host[NI_MAXHOST] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
    memcpy(&target->address, chosen->ai_addr, chosen->ai_addrlen);
    snprintf(target->text, sizeof target->text,
             chosen->ai_family == AF_INET6 ? "tcp://[%s]:%s" : "tcp://%s:%s", host, endpoint->port);
    freeaddrinfo(first);
    return GPUSUM_OK;
}

static gpusum_status find_target(const struct endpoint *endpoint, unsigned choice,
                                 struct target *target, gpusum_error *err)
{
    if (!endpoint->path)
        return look_up(endpoint, choice, target, err);
    if (faccessat(AT_FDCWD, endpoint->path, W_OK, AT_EACCESS))
        return errno == EACCES ? FAIL(err, GPUSUM_DENIED, "%m; see the worker's security.ipc_mode")
                               : FAIL(err, GPUSUM_TIMEOUT, "cannot connect: %m");
    snprintf(target->text, sizeof target->text, "%s", endpoint->name);
    struct sockaddr_un *local = &target->address.local;
    local->sun_family = AF_UNIX;
    snprintf(local->sun_path, sizeof local->sun_path, "%s", endpoint->path);
    return GPUSUM_OK;
}

static bool set_key(void *socket, int option, const struct key *key)
{
    return zmq_setsockopt(socket, option, key, sizeof *key) == 0;
}

static bool use_curve(void *socket, const struct settings *settings)
{
    struct key public_key;
    return zmq_curve_public(public_key.z85, settings->secret.z85) == 0 &&
           set_key(socket, ZMQ_CURVE_SERVERKEY, &settings->worker_key) &&
           set_key(socket, ZMQ_CURVE_PUBLICKEY, &public_key) &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, &settings->secret);
}

/* libzmq sets up libpgm with a process's first context and tears it down with the last, under no
 * lock. A context that stays, and never starts a thread, keeps lanes from racing over that. */
static void keep_a_context(void)
{
    [[maybe_unused]] static void *volatile kept;
    kept = zmq_ctx_new();
}

/* libzmq aborts the process if it runs out of descriptors while it starts a context. */
static bool descriptors_suffice(void)
{
    int fds[DESCRIPTORS], count = 0;
    while (count < DESCRIPTORS && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    for (int i = 0; i < count; i++)
        close(fds[i]);
    return count == DESCRIPTORS;
}

static bool dial(struct dealer *dealer, const struct settings *settings,
                 const struct target *target)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_a_context);
    int64_t frame_limit = WIRE_MAX_FRAME + KIB;
    void *context = dealer->context = zmq_ctx_new();
    dealer->spare_fd = context ? eventfd(0, EFD_CLOEXEC) : -1;
    void *socket = dealer->socket = context ? zmqx_socket(context, ZMQ_DEALER) : nullptr;
    return socket && dealer->spare_fd >= 0 && zmqx_set(socket, ZMQ_RECONNECT_IVL, NEVER_MS) &&
           zmqx_set(socket, ZMQ_IPV6, target->address.any.sa_family == AF_INET6) &&
           zmqx_keep_alive(socket) &&
           zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &frame_limit, sizeof frame_limit) == 0 &&
           (!settings->curve || use_curve(socket, settings)) &&
           (dealer->monitor = zmqx_monitor(context, socket, EVENTS)) &&
           zmq_connect(socket, target->text) == 0;
}

gpusum_status dealer_open(struct dealer *dealer, const struct settings *settings,
                          const struct endpoint *endpoint, unsigned choice,
                          pthread_mutex_t *dialling, gpusum_error *err)
{
    *dealer = closed;
    struct target target = {0};
    gpusum_status status = find_target(endpoint, choice, &target, err);
    if (status)
        return status;
    pthread_mutex_lock(dialling);
    bool dialled = descriptors_suffice() && dial(dealer, settings, &target);
    pthread_mutex_unlock(dialling);
    if (!dialled) {
        error_set(err, GPUSUM_SYSTEM, "cannot set up ZeroMQ: %s", zmq_strerror(errno));
        dealer_close(dealer);
        return GPUSUM_SYSTEM;
    }
    dealer->socket_fd = zmqx_fd(dealer->socket);
    dealer->monitor_fd = zmqx_fd(dealer->monitor);
    return GPUSUM_OK;
}

enum ending dealer_ending(struct dealer *dealer)
{
    struct zmqx_event event;
    do {
        if (!zmqx_event(dealer->monitor, &event))
            return NOT_ENDED;
        dealer->kernel_fd = event.kind == ZMQ_EVENT_CONNECTED ? (int)event.value : -1;
    } while (event.kind == ZMQ_EVENT_CONNECTED);
    switch (event.kind) {
    case ZMQ_EVENT_CONNECT_RETRIED:
        return UNREACHABLE;
    case ZMQ_EVENT_DISCONNECTED:
        return HUNG_UP;
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
        return KEY_REFUSED;
    default:
        return event.value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH ? OTHER_SECURITY
                                                                         : HUNG_UP_IN_HANDSHAKE;
    }
}

/* A server names its mechanism once it has the start of a greeting, and has no cause to hang up
 * before it gets the rest. */
bool dealer_finds_curve(const struct endpoint *endpoint, unsigned choice)
{
    static const struct timeval patience = {.tv_usec = 250000};
    static const unsigned char start[] = {0xff, [9] = 0x7f, 3};
    enum { MECHANISM_AT = 12 };
    char greeting[MECHANISM_AT + sizeof "CURVE"];
    struct target target = {0};
    if (find_target(endpoint, choice, &target, nullptr))
        return false;
    int fd = socket(target.address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool found = fd >= 0 &&
                 setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
                 setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
                 connect(fd, &target.address.any, sizeof target.address.local) == 0 &&
                 send(fd, start, sizeof start, MSG_NOSIGNAL) == sizeof start &&
                 recv(fd, greeting, sizeof greeting, MSG_WAITALL) == sizeof greeting &&
                 memcmp(greeting + MECHANISM_AT, "CURVE", sizeof "CURVE") == 0;
    close_if_open(fd);
    return found;
}

uint64_t dealer_bytes_moved(const struct dealer *dealer)
{
    struct socket_counts counts = socket_counts(dealer->kernel_fd);
    return counts.bytes_acknowledged + counts.bytes_received;
}

static bool is_connected(struct dealer *dealer)
{
    return dealer_ending(dealer) == NOT_ENDED && dealer->kernel_fd >= 0;
}

/* If the peer hangs up while a socket with a half-sent message is being closed, libzmq aborts the
 * process. So the connection is ended first, and the socket is closed once libzmq has seen that.
 *
 * libzmq may close its descriptor at any moment, and the number may then be the program's. But it
 * reports the end before it closes, so a copy made before that report is of the right socket. */
static void end_connection(struct dealer *dealer)
{
    if (!is_connected(dealer) || dup3(dealer->kernel_fd, dealer->spare_fd, O_CLOEXEC) < 0 ||
        !is_connected(dealer))
        return;
    socket_cut(dealer->spare_fd);
    while (is_connected(dealer))
        poll(&(struct pollfd){dealer->monitor_fd, POLLIN, 0}, 1, -1);
}

void dealer_close(struct dealer *dealer)
{
    if (dealer->context) {
        if (dealer->monitor)
            end_connection(dealer);
        zmqx_unmonitor(dealer->socket, dealer->monitor);
        zmq_close(dealer->socket);
        zmqx_end(dealer->context);
        close_if_open(dealer->spare_fd);
    }
    *dealer = closed;
}
