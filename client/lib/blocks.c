#include "client/lib/blocks.h"

#include <fcntl.h>
#include <poll.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/lib/interruption.h"
#include "common/error.h"
#include "common/pages.h"

#define UNSAFE "an array is in a block that a lost worker may still write; it may only be freed"

/* Ranges that overlap are equal, so a look-up finds the block that an array touches. */
static int compare_ranges(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    uintptr_t at_a = (uintptr_t)a->data, at_b = (uintptr_t)b->data;
    return at_a + a->size <= at_b ? -1 : at_b + b->size <= at_a;
}

static struct block *find(struct blocks *blocks, const void *data, size_t bytes)
{
    struct block key = {.data = (char *)data, .size = bytes};
    struct block **found = tfind(&key, &blocks->by_address, compare_ranges);
    return found ? *found : nullptr;
}

void blocks_init(struct blocks *blocks, const struct settings *settings, int stop_fd)
{
    *blocks = (struct blocks){settings, stop_fd, .lock = PTHREAD_MUTEX_INITIALIZER,
                              .gpus.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void detach(struct block *block)
{
    if (block->session >= 0) {
        session_end(block->session, 0, -1);
        close(block->session);
    }
    block->session = -1;
}

static void unmap(struct block *block)
{
    if (block->data != MAP_FAILED && block->gpu)
        gpu_free(block->gpu, block->data, block->size, block->lent);
    else if (block->data != MAP_FAILED)
        pages_unmap(block->data, block->size);
    close_if_open(block->memfd);
    block->data = MAP_FAILED;
    block->memfd = -1;
}

static void destroy_block(void *arg)
{
    struct block *block = arg;
    detach(block);
    unmap(block);
    pthread_mutex_destroy(&block->lock);
    free(block);
}

void blocks_destroy(struct blocks *blocks)
{
    tdestroy(blocks->by_address, destroy_block);
    gpus_close(&blocks->gpus);
    pthread_mutex_destroy(&blocks->lock);
}

/* With several endpoints, a chunk must be free to go to any of them. */
void blocks_set_contact(struct blocks *blocks, const struct contact *contact)
{
    pthread_mutex_lock(&blocks->lock);
    blocks->has_contact = contact && blocks->settings->endpoints.count == 1;
    if (contact)
        blocks->contact = *contact;
    pthread_mutex_unlock(&blocks->lock);
}

static bool find_contact(struct blocks *blocks, struct contact *contact)
{
    pthread_mutex_lock(&blocks->lock);
    bool has_contact = blocks->has_contact;
    *contact = blocks->contact;
    pthread_mutex_unlock(&blocks->lock);
    return has_contact;
}

/* On ipc a program has asked for sharing, so it waits for the worker and is told of a limit. On
 * TCP, sharing must never cost it a failure or a long wait. */
static bool insists_on_sharing(const struct blocks *blocks)
{
    return blocks->settings->endpoints.items[0].path;
}

static nanos worker_deadline(const struct blocks *blocks)
{
    return insists_on_sharing(blocks) ? clock_now() + blocks->settings->timeout
                                      : session_short_deadline(blocks->settings);
}

/* A shared block takes two descriptors. The lowest free number shows about how many are in use. */
static bool descriptors_are_plentiful(const struct blocks *blocks)
{
    struct rlimit files;
    int lowest = fcntl(blocks->stop_fd, F_DUPFD_CLOEXEC, 0);
    close_if_open(lowest);
    return lowest >= 0 && getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           (rlim_t)lowest < files.rlim_cur / 4;
}

/* The old session ends only once the new one is open, in case `worker` is the one that has gone. */
static gpusum_status attach(struct blocks *blocks, struct block *block,
                            const struct contact *worker, nanos deadline, gpusum_error *err)
{
    if (block->lent)
        return FAIL(err, GPUSUM_NO_BLOCK, "the worker that lent the block has gone");
    int session;
    struct wire_token token;
    struct session_request request = {SESSION_BLOCK, .memfd = block->memfd,
                                      .answer = {&token, sizeof token}};
    gpusum_status status = session_open(&session, worker, request, deadline, blocks->stop_fd, err);
    if (status)
        return FAIL(err, status, "cannot share a block with %s: %s",
                    blocks->settings->endpoints.items[0].name, err->message);
    detach(block);
    block->session = session;
    block->token = token;
    block->worker = contact_id(worker);
    return GPUSUM_OK;
}

/* Forked children share the block on every endpoint, whether or not a worker does. */
static gpusum_status map_unshared(struct block *block, gpusum_error *err)
{
    block->data =
        mmap(nullptr, block->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (block->data == MAP_FAILED)
        return FAIL(err, GPUSUM_SYSTEM, "cannot allocate %zu bytes: %m", block->size);
    return GPUSUM_OK;
}

/* If the worker has gone, the first job that uses the block attaches it to the next one. */
static gpusum_status map_shared(struct blocks *blocks, struct block *block,
                                const struct contact *worker, gpusum_error *err)
{
    void *data;
    if (session_memory(block->size, &block->memfd, &data, err))
        return GPUSUM_SYSTEM;
    block->data = data;
    uint64_t room;
    struct session_request question = {SESSION_ROOM, .memfd = -1, .answer = {&room, sizeof room}};
    if (session_open(nullptr, worker, question, worker_deadline(blocks), -1, err))
        return error_clear(err);

    /* The first touch takes seconds for a large block, and decides whose memory it counts as. So it
     * happens here, unless the worker is about to refuse the block anyway. */
    if (block->size <= room)
        pages_populate_huge(block->data, block->size);
    nanos deadline = clock_now() + blocks->settings->timeout;
    return attach(blocks, block, worker, deadline, err) == GPUSUM_LIMIT ? GPUSUM_LIMIT
                                                                        : error_clear(err);
}

/* A call can do without a scratch block, so it spends only part of its timeout on getting one, and
 * less still if it may have to be interrupted. */
static nanos loan_deadline(const struct blocks *blocks, const struct block *block)
{
    const struct settings *settings = blocks->settings;
    if (!block->is_scratch || !insists_on_sharing(blocks))
        return worker_deadline(blocks);
    return settings->interrupted ? session_short_deadline(settings)
                                 : clock_now() + settings->timeout / 4;
}

/* It fails only with GPUSUM_LIMIT. After any other trouble the block is simply not `lent`. */
static gpusum_status borrow(struct blocks *blocks, struct block *block,
                            const struct contact *worker, gpusum_error *err)
{
    struct gpu *gpu = block->gpu;
    if (gpu->refused_by == contact_id(worker))
        return GPUSUM_OK;
    nanos deadline = loan_deadline(blocks, block);
    int fd = -1;
    struct session_request request = {
        SESSION_BLOCK, .memfd = -1, .answer = {&block->token, sizeof block->token},
        .loan = &(struct wire_loan){gpu->uuid, block->size}, .lent = &fd};
    gpusum_status status =
        session_open(&block->session, worker, request, deadline, blocks->stop_fd, err);
    if (!status)
        status = gpu_import(gpu, fd, block->size, &block->data, err);
    close_if_open(fd);
    block->lent = !status;
    block->worker = contact_id(worker);
    if (status)
        detach(block);
    if (status == GPUSUM_INVALID)
        gpu->refused_by = contact_id(worker);
    return status == GPUSUM_LIMIT ? status : error_clear(err);
}

static struct block *take_spare(struct blocks *blocks, const struct gpu *gpu)
{
    pthread_mutex_lock(&blocks->lock);
    struct block **at = &blocks->spares;
    while (*at && (*at)->gpu != gpu)
        at = &(*at)->next_spare;
    struct block *spare = *at;
    if (spare)
        *at = spare->next_spare;
    pthread_mutex_unlock(&blocks->lock);
    return spare;
}

/* This does not wait for the worker, which may be frozen. One that is short of room for the next
 * loan waits by itself for the blocks that are on their way back. */
static void free_spare(struct blocks *blocks, struct block *spare)
{
    pthread_mutex_lock(&blocks->lock);
    tdelete(spare, &blocks->by_address, compare_ranges);
    pthread_mutex_unlock(&blocks->lock);
    destroy_block(spare);
}

/* The room that the worker lacks may be in this client's own spare scratch blocks. */
static gpusum_status make_room_and_borrow(struct blocks *blocks, struct block *block,
                                          const struct contact *worker, gpusum_error *err)
{
    gpusum_status status = borrow(blocks, block, worker, err);
    for (struct block *spare; status && (spare = take_spare(blocks, block->gpu));) {
        free_spare(blocks, spare);
        status = borrow(blocks, block, worker, err);
    }
    return status;
}

static gpusum_status map_on_gpu(struct blocks *blocks, struct block *block, gpusum_error *err)
{
    struct contact worker;
    bool insists = insists_on_sharing(blocks);
    if (find_contact(blocks, &worker) && (insists || descriptors_are_plentiful(blocks)) &&
        make_room_and_borrow(blocks, block, &worker, err) && insists)
        return GPUSUM_LIMIT;
    if (block->lent)
        return GPUSUM_OK;
    if (block->is_scratch)
        return FAIL(err, GPUSUM_LIMIT, "no worker lends memory on that GPU");
    error_clear(err);
    return gpu_allocate(block->gpu, block->size, &block->data, err);
}

static gpusum_status map(struct blocks *blocks, struct block *block, gpusum_error *err)
{
    struct contact worker;
    bool insists = insists_on_sharing(blocks);
    if (find_contact(blocks, &worker) && (insists || descriptors_are_plentiful(blocks))) {
        gpusum_status status = map_shared(blocks, block, &worker, err);
        if (!status || insists)
            return status;
        unmap(block);
        error_clear(err);
    }
    return map_unshared(block, err);
}

static gpusum_status add_block(struct blocks *blocks, struct gpu *gpu, size_t bytes,
                               bool is_scratch, struct block **added, gpusum_error *err)
{
    if (bytes > WIRE_MAX_SHARED)
        return FAIL(err, GPUSUM_LIMIT, "a block of %zu bytes is over the limit of 1 TiB", bytes);
    struct block *block = malloc(sizeof *block);
    if (!block)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *block = (struct block){
        .data = MAP_FAILED,
        .size = MAX(bytes, 1),
        .memfd = -1,
        .gpu = gpu,
        .is_scratch = is_scratch,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .session = -1,
    };
    gpusum_status status = gpu ? map_on_gpu(blocks, block, err) : map(blocks, block, err);

    blocks->any = true;
    pthread_mutex_lock(&blocks->lock);
    if (!status && !tsearch(block, &blocks->by_address, compare_ranges))
        status = FAIL(err, GPUSUM_SYSTEM, "out of memory");
    pthread_mutex_unlock(&blocks->lock);
    if (status)
        destroy_block(block);
    else
        *added = block;
    return status;
}

gpusum_status blocks_alloc(struct blocks *blocks, struct gpu *gpu, size_t bytes, void **pointer,
                           gpusum_error *err)
{
    struct block *block;
    gpusum_status status = add_block(blocks, gpu, bytes, false, &block, err);
    if (!status)
        *pointer = block->data;
    return status;
}

/* Waiting for the worker means that the next allocation finds the room free. */
static void await_release(const struct blocks *blocks, const struct block *block)
{
    nanos deadline = worker_deadline(blocks);
    while (block->session >= 0 &&
           !session_end(block->session, MIN(deadline, interruption_due(blocks->settings)), -1) &&
           clock_now() < deadline && !interruption_wanted(blocks->settings))
        ;
}

gpusum_status blocks_free(struct blocks *blocks, void *pointer, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&blocks->lock);
    struct block *block = find(blocks, pointer, 1);
    if (!block || block->data != pointer)
        status = FAIL(err, GPUSUM_INVALID, "the pointer is not a block from gpusum_alloc");
    else if (block->uses)
        status = FAIL(err, GPUSUM_INVALID, "an unfinished job uses the block");
    else
        tdelete(block, &blocks->by_address, compare_ranges);
    pthread_mutex_unlock(&blocks->lock);
    if (status)
        return status;

    await_release(blocks, block);
    destroy_block(block);
    return GPUSUM_OK;
}

bool blocks_is_on_loan(struct blocks *blocks, struct block *block)
{
    struct contact worker;
    return block && block->lent && find_contact(blocks, &worker) &&
           block->worker == contact_id(&worker) && block->refused_by != block->worker;
}

/* A spare that cannot be used is replaced, so there are never more blocks than calls at once. */
struct block *blocks_take_scratch(struct blocks *blocks, struct gpu *gpu, size_t bytes)
{
    gpusum_error unwanted;
    struct block *block = take_spare(blocks, gpu);
    if (block && block->size >= bytes && !block->unsafe && blocks_is_on_loan(blocks, block))
        return block;
    if (block)
        free_spare(blocks, block);
    return add_block(blocks, gpu, wire_loan_size(bytes), true, &block, &unwanted) ? nullptr : block;
}

void blocks_give_back_scratch(struct blocks *blocks, struct block *block)
{
    pthread_mutex_lock(&blocks->lock);
    block->next_spare = blocks->spares;
    blocks->spares = block;
    pthread_mutex_unlock(&blocks->lock);
}

gpusum_status blocks_use(struct blocks *blocks, const void *data, size_t bytes, struct block **used,
                         gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&blocks->lock);
    struct block *block = find(blocks, data, bytes);
    if (block &&
        (bytes > block->size || (uintptr_t)data - (uintptr_t)block->data > block->size - bytes))
        status =
            FAIL(err, GPUSUM_INVALID, "an array of %zu bytes passes the end of its block", bytes);
    else if (block && block->unsafe)
        status = FAIL(err, GPUSUM_INVALID, UNSAFE);
    else if (block)
        block->uses++;
    pthread_mutex_unlock(&blocks->lock);
    *used = status ? nullptr : block;
    return status;
}

gpusum_status block_token(struct blocks *blocks, struct block *block, const struct contact *worker,
                          nanos deadline, struct wire_token *token, gpusum_error *err)
{
    if (block->unsafe)
        return FAIL(err, GPUSUM_INVALID, UNSAFE);
    gpusum_status status = GPUSUM_OK;
    pthread_mutex_lock(&block->lock);
    if (block->session < 0 || block->worker != contact_id(worker))
        status = attach(blocks, block, worker, deadline, err);
    *token = block->token;
    pthread_mutex_unlock(&block->lock);
    if (!status || status == GPUSUM_TIMEOUT)
        return status;
    block->refused_by = contact_id(worker);
    return err->status = GPUSUM_NO_BLOCK;
}

void block_check_session(struct block *block)
{
    pthread_mutex_lock(&block->lock);
    if (poll(&(struct pollfd){block->session, POLLIN, 0}, 1, 0) > 0)
        detach(block);
    pthread_mutex_unlock(&block->lock);
}
