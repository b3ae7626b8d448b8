#include "service/blocks.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "common/list.h"
#include "common/packet.h"
#include "service/mapping.h"

/* Connections that have yet to send their memfd. One more closes the oldest. */
enum { MOST_PENDING = 128 };

struct block {
    struct wire_token token; /* first, as the key in the tree */
    struct blocks *blocks;
    struct link link;
    int connection;
    struct mapping mapping;
    unsigned holds; /* its open connection, and requests; under the lock */
};

struct blocks {
    const struct listeners *listeners;
    struct gauge *memory;
    int gpu;
    unsigned most;
    int epoll, signal;
    pthread_t thread;

    /* The thread's own. */
    struct link pending, attached;
    unsigned pending_count, mapped_count;

    pthread_mutex_t lock;
    void *by_token;
    struct link released; /* by their last holder, for the thread to unmap */
    bool stopping;
};

static int compare_tokens(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct wire_token));
}

gpusum_status blocks_hold(struct blocks *blocks, const struct wire_place *place, size_t bytes,
                          struct block **held, char **data, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&blocks->lock);
    struct block **found = tfind(&place->token, &blocks->by_token, compare_tokens);
    size_t size = found ? (*found)->mapping.size : 0;
    if (!found) {
        status = FAIL(err, GPUSUM_NO_BLOCK, "no attached block has that token");
    } else if (place->offset > size || bytes > size - place->offset) {
        status = FAIL(err, GPUSUM_INVALID,
                      "%zu bytes at offset %" PRIu64 " pass the end of a block of %zu bytes", bytes,
                      place->offset, size);
    } else {
        *held = *found;
        *data = (*found)->mapping.data + place->offset;
        (*found)->holds++;
    }
    pthread_mutex_unlock(&blocks->lock);
    return status;
}

void block_release(struct block *block)
{
    struct blocks *blocks = block->blocks;
    pthread_mutex_lock(&blocks->lock);
    if (--block->holds == 0) {
        list_append(&blocks->released, &block->link);
        eventfd_write(blocks->signal, 1);
    }
    pthread_mutex_unlock(&blocks->lock);
}

/* Gives up the connection's hold. */
static void detach(struct blocks *blocks, struct block *block)
{
    epoll_ctl(blocks->epoll, EPOLL_CTL_DEL, block->connection, NULL);
    list_remove(&block->link);
    blocks->pending_count -= !block->mapping.data;
    pthread_mutex_lock(&blocks->lock);
    tdelete(&block->token, &blocks->by_token, compare_tokens);
    pthread_mutex_unlock(&blocks->lock);
    block_release(block);
}

/* Frees the released blocks. False when the thread is to stop. */
static bool sweep(struct blocks *blocks)
{
    struct link released;
    list_init(&released);
    eventfd_t ignored;
    eventfd_read(blocks->signal, &ignored);
    pthread_mutex_lock(&blocks->lock);
    list_splice(&released, &blocks->released);
    bool stopping = blocks->stopping;
    pthread_mutex_unlock(&blocks->lock);

    LIST_EACH (struct block, block, &released, link) {
        blocks->mapped_count -= block->mapping.data != NULL;
        mapping_close(&block->mapping, blocks->gpu, blocks->memory);
        close(block->connection);
        free(block);
    }
    return !stopping;
}

static gpusum_status attach(struct blocks *blocks, struct block *block, int memfd,
                            gpusum_error *err)
{
    if (blocks->mapped_count >= blocks->most)
        return FAIL(err, GPUSUM_LIMIT, "the worker holds its limit of %u blocks", blocks->most);
    if (getrandom(&block->token, sizeof block->token, 0) != sizeof block->token)
        return FAIL(err, GPUSUM_LIMIT, "cannot make a token: %m");
    gpusum_status status = mapping_open(&block->mapping, memfd, blocks->gpu, blocks->memory, err);
    if (status)
        return status;

    blocks->pending_count--;
    blocks->mapped_count++;
    list_remove(&block->link);
    list_append(&blocks->attached, &block->link);
    pthread_mutex_lock(&blocks->lock);
    bool listed = tsearch(&block->token, &blocks->by_token, compare_tokens);
    pthread_mutex_unlock(&blocks->lock);
    return listed ? GPUSUM_OK : FAIL(err, GPUSUM_LIMIT, "the worker is out of memory");
}

/* Answers a connection's one packet. False if the connection is of no further use. */
static bool greet(struct blocks *blocks, struct block *block)
{
    unsigned char packet[WIRE_REPLY_SIZE + sizeof((gpusum_error){0}.message)];
    int memfd;
    ssize_t size = packet_receive(block->connection, packet, sizeof packet, &memfd);
    if (size <= 0)
        return false;

    gpusum_error err;
    struct wire_request request;
    uint64_t room = blocks->memory->limit - blocks->memory->used;
    struct wire_frame body = {&block->token, sizeof block->token};
    gpusum_status status =
        wire_decode_request(&request, &(struct wire_frame){packet, (size_t)size}, 1, NULL, &err);
    if (!status && request.operation == WIRE_INFO)
        body = (struct wire_frame){&room, sizeof room};
    else if (!status && request.operation == WIRE_PING && memfd >= 0)
        status = attach(blocks, block, memfd, &err);
    else if (!status)
        status = FAIL(&err, GPUSUM_INVALID, "attaching takes a ping header and one descriptor");
    if (memfd >= 0)
        close(memfd);
    if (status) {
        log_limited(LOG_LEVEL_WARNING, "refused a block: %s", err.message);
        body = (struct wire_frame){err.message, strlen(err.message)};
    }

    wire_encode_reply(packet, &(struct wire_reply){status, request.id, 0});
    memcpy(packet + WIRE_REPLY_SIZE, body.data, body.size);
    return packet_send(block->connection, packet, WIRE_REPLY_SIZE + body.size, -1) && !status &&
           block->mapping.data;
}

static bool watch(const struct blocks *blocks, int fd, void *about)
{
    struct epoll_event event = {EPOLLIN, {.ptr = about}};
    return epoll_ctl(blocks->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void accept_one(struct blocks *blocks, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        if (errno != EAGAIN)
            usleep(10000); /* out of descriptors: the listener stays readable, so do not spin */
        return;
    }
    struct block *block = malloc(sizeof *block);
    if (!block || !watch(blocks, fd, block)) {
        free(block);
        close(fd);
        return;
    }
    *block = (struct block){.blocks = blocks, .connection = fd, .holds = 1};
    list_append(&blocks->pending, &block->link);
    if (++blocks->pending_count > MOST_PENDING)
        detach(blocks, LIST_FIRST(&blocks->pending, struct block, link));
}

static void *serve(void *arg)
{
    struct blocks *blocks = arg;
    const struct listeners *listeners = blocks->listeners;
    while (sweep(blocks)) {
        /* One event at a time, since handling one may free the subject of another. */
        struct epoll_event event;
        if (epoll_wait(blocks->epoll, &event, 1, -1) != 1)
            continue;
        struct block *block = event.data.ptr;
        if (block && (block->mapping.data || !greet(blocks, block)))
            detach(blocks, block);
        for (size_t i = 0; !block && i < listeners->count; i++)
            if (listeners->items[i].share_fd >= 0)
                accept_one(blocks, listeners->items[i].share_fd);
    }
    LIST_EACH (struct block, block, &blocks->pending, link)
        detach(blocks, block);
    LIST_EACH (struct block, block, &blocks->attached, link)
        detach(blocks, block);
    sweep(blocks);
    return NULL;
}

static void free_blocks(struct blocks *blocks)
{
    close(blocks->epoll);
    close(blocks->signal);
    pthread_mutex_destroy(&blocks->lock);
    free(blocks);
}

gpusum_status blocks_start(struct blocks **started, const struct listeners *listeners, int gpu,
                           struct gauge *memory, unsigned most, gpusum_error *err)
{
    struct blocks *blocks = malloc(sizeof *blocks);
    if (!blocks)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *blocks = (struct blocks){
        .listeners = listeners,
        .memory = memory,
        .gpu = gpu,
        .most = most,
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    pthread_mutex_init(&blocks->lock, NULL);
    list_init(&blocks->pending);
    list_init(&blocks->attached);
    list_init(&blocks->released);

    bool watching = watch(blocks, blocks->signal, NULL);
    for (size_t i = 0; watching && i < listeners->count; i++)
        if (listeners->items[i].share_fd >= 0)
            watching = watch(blocks, listeners->items[i].share_fd, NULL);
    gpusum_status status = watching ? thread_start(&blocks->thread, "blocks", serve, blocks, err)
                                    : FAIL(err, GPUSUM_SYSTEM, "cannot watch for blocks: %m");
    if (status)
        free_blocks(blocks);
    else
        *started = blocks;
    return status;
}

void blocks_stop(struct blocks *blocks)
{
    if (!blocks)
        return;
    pthread_mutex_lock(&blocks->lock);
    blocks->stopping = true;
    pthread_mutex_unlock(&blocks->lock);
    eventfd_write(blocks->signal, 1);
    pthread_join(blocks->thread, NULL);
    free_blocks(blocks);
}
