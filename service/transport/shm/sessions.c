#include "service/transport/shm/sessions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "common/list.h"
#include "common/packet.h"
#include "service/observe/log.h"

/* Connections that have yet to send their packet. One more closes the oldest. */
enum { MOST_SILENT = 128 };

enum { MOST_BLOCKS = 4096, DESCRIPTORS_A_SESSION = 2 };

constexpr nanos WAIT_FOR_ROOM = 5 * SECOND;

struct session {
    struct sessions *sessions;
    struct link link;
    int socket;
    int process; /* readable once the client's process has ended; or -1 */
    int memfd;   /* that it brought, or that it is to be given; or -1 */
    bool needs_pass, borrows;
    struct wire_loan loan; /* if it borrows */
    struct wire_request request;
    struct block *block;
    bool leaving;
};

struct sessions {
    const struct transport_context *context;
    struct blocks *blocks;
    struct channels *channels;
    unsigned most_blocks;
    int epoll, stop;
    pthread_t thread;

    struct link silent; /* the watching thread's own */
    unsigned silent_count;

    pthread_mutex_t lock;
    pthread_cond_t settled;
    struct link attached;
    unsigned block_count;
    unsigned working; /* sessions that have a thread */
    unsigned leaving; /* those of them that are giving up a block */
};

static bool watch(const struct sessions *sessions, int fd, struct session *session)
{
    struct epoll_event event = {EPOLLIN, {.ptr = session}};
    return epoll_ctl(sessions->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void unwatch(struct session *session)
{
    epoll_ctl(session->sessions->epoll, EPOLL_CTL_DEL, session->socket, nullptr);
    epoll_ctl(session->sessions->epoll, EPOLL_CTL_DEL, session->process, nullptr);
    list_remove(&session->link);
}

static void free_session(struct session *session)
{
    if (session->block)
        block_detach(session->block);
    close_if_open(session->memfd);
    close_if_open(session->process);
    close(session->socket);
    free(session);
}

static bool answer(const struct session *session, gpusum_status status, const void *body,
                   size_t size)
{
    unsigned char packet[WIRE_REPLY_SIZE + sizeof((gpusum_error){0}.message)];
    wire_encode_reply(packet, &(struct wire_reply){.status = status, .id = session->request.id});
    memcpy(packet + WIRE_REPLY_SIZE, body, size);
    return packet_send(session->socket, packet, WIRE_REPLY_SIZE + size,
                       session->borrows && !status ? session->memfd : -1);
}

static void refuse(const struct session *session, const gpusum_error *err)
{
    bool passing = err->status == GPUSUM_BUSY || err->status == GPUSUM_DRAINING;
    log_limited(passing ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING, "refused shared memory: %s",
                err->message);
    answer(session, err->status, err->message, strlen(err->message));
}

/* The work of a session's own thread. */

static void *finish(void *arg)
{
    struct session *session = arg;
    struct sessions *sessions = session->sessions;
    bool leaving = session->leaving;
    pthread_mutex_lock(&sessions->lock);
    /* Before the client can learn of it, and ask for another. */
    sessions->block_count -= session->request.operation == SESSION_BLOCK;
    pthread_mutex_unlock(&sessions->lock);
    free_session(session);

    pthread_mutex_lock(&sessions->lock);
    sessions->working--;
    sessions->leaving -= leaving;
    pthread_cond_broadcast(&sessions->settled);
    pthread_mutex_unlock(&sessions->lock);
    return nullptr;
}

/* Hands the session back to the watching thread. */
static bool keep(struct session *session)
{
    struct sessions *sessions = session->sessions;
    pthread_mutex_lock(&sessions->lock);
    bool kept = watch(sessions, session->socket, session);
    if (kept) {
        watch(sessions, session->process, session);
        list_append(&sessions->attached, &session->link);
        sessions->working--;
        pthread_cond_broadcast(&sessions->settled);
    }
    pthread_mutex_unlock(&sessions->lock);
    return kept;
}

static gpusum_status make_block(struct session *session, gpusum_error *err)
{
    struct blocks *blocks = session->sessions->blocks;
    return session->borrows
               ? blocks_lend(blocks, &session->loan, &session->block, &session->memfd, err)
               : blocks_attach(blocks, session->memfd, &session->block, err);
}

/* The room of a client that has just closed counts as free, so this waits for it if need be. */
static gpusum_status attach_block(struct session *session, gpusum_error *err)
{
    struct sessions *sessions = session->sessions;
    gpusum_status status = make_block(session, err);
    if (status != GPUSUM_LIMIT)
        return status;
    nanos deadline = clock_now() + WAIT_FOR_ROOM;
    pthread_mutex_lock(&sessions->lock);
    while (sessions->leaving && cond_wait_until(&sessions->settled, &sessions->lock, deadline))
        ;
    pthread_mutex_unlock(&sessions->lock);
    return make_block(session, err);
}

static void *attach(void *arg)
{
    struct session *session = arg;
    gpusum_error err;
    /* A forked child would keep the connection open after the client had died. */
    session->process = packet_peer_process(session->socket);
    if (attach_block(session, &err)) {
        refuse(session, &err);
        return finish(session);
    }
    bool told = answer(session, GPUSUM_OK, &session->block->token, sizeof session->block->token);
    close(session->memfd);
    session->memfd = -1;
    return told && keep(session) ? nullptr : finish(session);
}

static void *run_channel(void *arg)
{
    struct session *session = arg;
    struct channel *channel;
    gpusum_error err;
    session->process = packet_peer_process(session->socket);
    if (channel_open(&channel, session->sessions->channels, session->socket, session->memfd,
                     session->request.client, &err)) {
        refuse(session, &err);
        return finish(session);
    }
    close(session->memfd);
    session->memfd = -1;
    if (answer(session, GPUSUM_OK, "", 0))
        channel_serve(channel, session->process);
    channel_close(channel);
    return finish(session);
}

/* The watching thread. */

/* With no thread to be had, the session is refused, or if it is leaving is finished here. */
static void hand_over(struct session *session, const char *name, void *(*work)(void *))
{
    pthread_t thread;
    gpusum_error err;
    if (!thread_start(&thread, name, work, session, &err)) {
        pthread_detach(thread);
        return;
    }
    err.status = GPUSUM_LIMIT;
    if (!session->leaving)
        refuse(session, &err);
    finish(session);
}

static gpusum_status check_pass(const struct session *session, const unsigned char *pass,
                                size_t size, gpusum_error *err)
{
    const struct wire_token *needed = &session->sessions->context->listeners->welcome.pass;
    unsigned char difference = size != sizeof *needed;
    for (size_t i = 0; i < MIN(size, sizeof *needed); i++)
        difference |= pass[i] ^ needed->bytes[i]; /* in constant time */
    if (session->needs_pass && difference)
        return FAIL(err, GPUSUM_INVALID,
                    "with security.key, and on the abstract socket, the header must be followed by "
                    "the pass that a hello gives");
    return GPUSUM_OK;
}

static gpusum_status read_packet(struct session *session, unsigned char *packet, size_t size,
                                 gpusum_error *err)
{
    session->borrows = size == WIRE_REQUEST_SIZE + WIRE_TOKEN_SIZE + sizeof session->loan;
    if (session->borrows) {
        size -= sizeof session->loan;
        memcpy(&session->loan, packet + size, sizeof session->loan);
    }
    bool has_pass = size == WIRE_REQUEST_SIZE + WIRE_TOKEN_SIZE;
    struct wire_frame header = {packet, has_pass ? WIRE_REQUEST_SIZE : size};
    gpusum_status status = wire_decode_request(&session->request, &header, 1, nullptr, err);
    if (!status && session->borrows &&
        (session->request.operation != SESSION_BLOCK || session->memfd >= 0))
        return FAIL(err, GPUSUM_INVALID,
                    "asking for a GPU block takes a ping header and no descriptor");
    return status ? status : check_pass(session, packet + header.size, size - header.size, err);
}

/* Answers what brings no memory: a question about the room for blocks, or a request to make room
 * for a channel. */
static gpusum_status answer_without_memory(struct session *session, gpusum_error *err)
{
    const struct gauge *memory = session->sessions->blocks->memory;
    uint64_t room = memory->limit - memory->used;
    enum wire_operation operation = session->request.operation;
    if (operation != SESSION_ROOM && operation != SESSION_CHANNEL)
        return FAIL(err, GPUSUM_INVALID, "attaching takes a ping header and one descriptor");
    if (operation == SESSION_CHANNEL &&
        channels_make_room(session->sessions->channels, session->request.client, err))
        return err->status;
    answer(session, GPUSUM_OK, &room, operation == SESSION_ROOM ? sizeof room : 0);
    return GPUSUM_OK;
}

static gpusum_status take_memory(struct session *session, gpusum_error *err)
{
    struct sessions *sessions = session->sessions;
    bool is_block = session->request.operation == SESSION_BLOCK;
    pthread_mutex_lock(&sessions->lock);
    bool fits = !is_block || sessions->block_count < sessions->most_blocks;
    sessions->block_count += fits && is_block;
    sessions->working += fits;
    pthread_mutex_unlock(&sessions->lock);
    if (!fits)
        return FAIL(err, GPUSUM_LIMIT, "the worker holds its limit of %u blocks",
                    sessions->most_blocks);
    hand_over(session, is_block ? "attach" : "channel", is_block ? attach : run_channel);
    return GPUSUM_OK;
}

static void take_packet(struct session *session)
{
    unsigned char packet[2 * WIRE_REQUEST_SIZE];
    ssize_t size = packet_receive(session->socket, packet, sizeof packet, &session->memfd);
    if (size <= 0) {
        free_session(session);
        return;
    }
    gpusum_error err;
    gpusum_status status = read_packet(session, packet, (size_t)size, &err);
    enum wire_operation operation = session->request.operation;
    bool has_memory =
        session->borrows ||
        (session->memfd >= 0 && (operation == SESSION_BLOCK || operation == SESSION_CHANNEL));
    if (!status)
        status = has_memory ? take_memory(session, &err) : answer_without_memory(session, &err);
    if (status)
        refuse(session, &err);
    if (status || !has_memory)
        free_session(session);
}

static void take_event(struct sessions *sessions, struct session *session)
{
    pthread_mutex_lock(&sessions->lock);
    unwatch(session);
    bool attached = session->leaving = session->block;
    sessions->working += attached;
    sessions->leaving += attached;
    pthread_mutex_unlock(&sessions->lock);
    if (attached) {
        hand_over(session, "detach", finish);
    } else {
        sessions->silent_count--;
        take_packet(session);
    }
}

static void accept_one(struct sessions *sessions, int listener, bool needs_pass)
{
    if (listener < 0)
        return;
    int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        if (errno != EAGAIN)
            usleep(10000); /* out of descriptors: the listener stays readable, so do not spin */
        return;
    }
    struct session *session = malloc(sizeof *session);
    if (!session || !watch(sessions, fd, session)) {
        free(session);
        close(fd);
        return;
    }
    *session = (struct session){
        .sessions = sessions, .socket = fd, .process = -1, .memfd = -1, .needs_pass = needs_pass};
    list_append(&sessions->silent, &session->link);
    if (++sessions->silent_count > MOST_SILENT)
        take_event(sessions, LIST_FIRST(&sessions->silent, struct session, link));
}

/* A file's mode guards the socket beside an ipc path. Only the pass guards the abstract one. */
static void accept_from_all(struct sessions *sessions)
{
    const struct listeners *listeners = sessions->context->listeners;
    accept_one(sessions, listeners->abstract_fd, true);
    for (size_t i = 0; i < listeners->count; i++)
        accept_one(sessions, listeners->items[i].share_fd, sessions->context->config->security.key);
}

static void *watch_all(void *arg)
{
    struct sessions *sessions = arg;
    while (eventfd_read(sessions->stop, &(eventfd_t){0})) {
        /* One event at a time, since handling one may free the subject of another. */
        struct epoll_event event;
        if (epoll_wait(sessions->epoll, &event, 1, -1) != 1)
            continue;
        if (event.data.ptr)
            take_event(sessions, event.data.ptr);
        else
            accept_from_all(sessions);
    }
    return nullptr;
}

static void free_sessions(struct sessions *sessions)
{
    LIST_EACH (struct session, session, &sessions->silent, link)
        free_session(session);
    LIST_EACH (struct session, session, &sessions->attached, link)
        free_session(session);
    close_if_open(sessions->epoll);
    close_if_open(sessions->stop);
    free(sessions);
}

gpusum_status sessions_start(struct sessions **started, const struct transport_context *context,
                             struct channels *channels, gpusum_error *err)
{
    const struct listeners *listeners = context->listeners;
    struct sessions *sessions = malloc(sizeof *sessions);
    if (!sessions)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *sessions = (struct sessions){
        .context = context,
        .blocks = &context->operations->blocks,
        .channels = channels,
        .most_blocks = MIN(MOST_BLOCKS, context->descriptors / DESCRIPTORS_A_SESSION),
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .settled = PTHREAD_COND_INITIALIZER,
    };
    list_init(&sessions->silent);
    list_init(&sessions->attached);

    bool watching =
        watch(sessions, sessions->stop, nullptr) &&
        (listeners->abstract_fd < 0 || watch(sessions, listeners->abstract_fd, nullptr));
    for (size_t i = 0; watching && i < listeners->count; i++)
        if (listeners->items[i].share_fd >= 0)
            watching = watch(sessions, listeners->items[i].share_fd, nullptr);
    gpusum_status status =
        watching ? thread_start(&sessions->thread, "sessions", watch_all, sessions, err)
                 : FAIL(err, GPUSUM_SYSTEM, "cannot watch for blocks: %m");
    if (status)
        free_sessions(sessions);
    else
        *started = sessions;
    return status;
}

void sessions_stop(struct sessions *sessions)
{
    eventfd_write(sessions->stop, 1);
    pthread_join(sessions->thread, nullptr);
    pthread_mutex_lock(&sessions->lock);
    while (sessions->working)
        pthread_cond_wait(&sessions->settled, &sessions->lock);
    pthread_mutex_unlock(&sessions->lock);
    free_sessions(sessions);
}
