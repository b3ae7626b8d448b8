#include "service/transport/shm/channels.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/error.h"
#include "common/spin.h"
#include "protocol/channel.h"

/* A channel gives way once it has been idle for this long. Opening one takes milliseconds, so
 * clients that work in turns must not push each other out each time. */
constexpr nanos IDLE_ENOUGH = 10 * SECOND;

/* The request in one mailbox. */
struct mailbox_request {
    struct request request;
    struct channel *channel;
    unsigned index;
    uint64_t id;
    char *result;
    atomic_bool unanswered; /* the mailbox's state is the client's word, and this is ours */
};

struct channel {
    struct channels *channels;
    int socket;
    struct client *client;
    struct gauge size; /* lets its mapping be no larger than a channel */
    struct mapping mapping;
    struct channel_memory *memory;

    struct link link; /* in `open`, under its lock */
    atomic_bool ended;
    _Atomic nanos active_at;

    pthread_mutex_t replying;
    pthread_cond_t answered;
    struct mailbox_request requests[CHANNEL_MAILBOXES];
    bool device_failed; /* under `replying`; a GPU may go on using the memory */

    struct channel_request copy; /* its thread's */
};

static bool is_settled(const struct channel *channel)
{
    for (unsigned i = 0; i < CHANNEL_MAILBOXES; i++)
        if (channel->requests[i].unanswered)
            return false;
    return true;
}

/* What the operations call. */

static char *result_room(struct request *request, size_t)
{
    return CONTAINER_OF(request, struct mailbox_request, request)->result;
}

static void reply(struct request *request, const struct reply *reply)
{
    struct mailbox_request *self = CONTAINER_OF(request, struct mailbox_request, request);
    struct channel *channel = self->channel;
    struct channel_memory *memory = channel->memory;
    struct mailbox *mailbox = &memory->mailboxes[self->index];
    const char *body = reply->body;
    size_t size = reply->size;
    if (body != self->result) {
        /* Text goes over the tables, since a GPU that has failed may still use the frames. Only an
         * info can be too long for that, and it has no frames. */
        bool fits = size <= sizeof *memory->tables;
        size = MIN(size, CHANNEL_ROOM);
        body = memcpy(fits ? (char *)&memory->tables[self->index] : memory->frames[self->index],
                      body, size);
    }
    mailbox->body_offset = size ? (uint32_t)(body - (char *)memory) : 0;
    mailbox->body_size = (uint32_t)size;
    wire_encode_reply(mailbox->header,
                      &(struct wire_reply){reply->status, self->id, reply->element, 0});

    /* The lock keeps the channel from being freed under this thread. */
    pthread_mutex_lock(&channel->replying);
    channel->device_failed |= reply->status == GPUSUM_DEVICE;
    self->unanswered = false;
    channel_pass(mailbox, MAILBOX_ANSWERED, &memory->client_asleep, channel->socket);
    pthread_cond_signal(&channel->answered);
    pthread_mutex_unlock(&channel->replying);
}

static bool is_abandoned(const struct request *request)
{
    const struct channel *channel = CONTAINER_OF(request, struct mailbox_request, request)->channel;
    return channel->memory->client_left;
}

static void welcome(const struct request *request, struct wire_welcome *welcome)
{
    const struct channel *channel = CONTAINER_OF(request, struct mailbox_request, request)->channel;
    *welcome = channel->channels->context->listeners->welcome;
}

static const struct request_ops ops = {
    .transport = "shared_memory",
    .frame_memory = IN_PINNED_BUFFER,
    .result_room = result_room,
    .reply = reply,
    .is_abandoned = is_abandoned,
    .welcome = welcome,
};

/* The channel's thread. */

static bool has_request(const struct channel *channel, unsigned index)
{
    return channel->memory->mailboxes[index].state == MAILBOX_SENT &&
           !channel->requests[index].unanswered;
}

static bool has_news(const void *arg)
{
    const struct channel *channel = arg;
    for (unsigned i = 0; i < CHANNEL_MAILBOXES; i++)
        if (has_request(channel, i))
            return true;
    return channel->ended;
}

/* A request takes nothing of limits.memory, as its bytes are in the channel. */
static void take_request(struct channel *channel, unsigned index)
{
    struct mailbox_request *request = &channel->requests[index];
    struct channel_request *copy = &channel->copy;
    if (!has_request(channel, index) ||
        !channel_claim(&channel->memory->mailboxes[index], MAILBOX_TAKEN))
        return;
    request->unanswered = true;
    atomic_store_explicit(&channel->active_at, clock_now(), memory_order_relaxed);
    gpusum_error err;
    copy->result = nullptr;
    gpusum_status status = channel_read_request(channel->memory, index, copy, &err);
    request->id = copy->wire.id;
    request->result = copy->result;
    struct operations *operations = channel->channels->context->operations;
    if (status)
        operations_refuse(operations, &request->request, &err);
    else
        operations_serve(operations, &request->request, &copy->wire);
}

/* False once the client has gone. */
static bool sleep_until_news(struct channel *channel, int process)
{
    struct pollfd fds[] = {{channel->socket, POLLIN, 0}, {process, POLLIN, 0}};
    channel->memory->worker_asleep = true;
    if (!has_news(channel))
        poll(fds, COUNT_OF(fds), -1);
    channel->memory->worker_asleep = false;
    return !fds[1].revents && (!fds[0].revents || channel_drain(channel->socket));
}

void channel_serve(struct channel *channel, int process)
{
    struct spinner spinner = {0};
    while (!channel->ended) {
        for (unsigned i = 0; i < CHANNEL_MAILBOXES; i++)
            take_request(channel, i);
        if (spin_until(&spinner, has_news, channel))
            continue;
        if (!sleep_until_news(channel, process)) {
            if (!channel->ended) /* a client that dies cannot say so itself */
                channel->memory->client_left = true;
            return;
        }
        spin_woke(&spinner);
    }
}

/* The list of channels. Its lock is held in these three. */

static void end(struct channel *channel)
{
    struct stats *stats = channel->channels->context->stats;
    if (atomic_exchange(&channel->ended, true))
        return;
    shutdown(channel->socket, SHUT_RD); /* which wakes its thread */
    channel->client->channels--;
    stats->channels.used--;
    stats->connections.used--;
}

/* Ending a channel loses no work: what it has taken is answered, and the rest is sent again. */
static bool gives_way(const struct channel *channel, const struct client *newcomer, nanos now)
{
    return !channel->ended && (channel->client->channels > newcomer->channels + 1 ||
                               (is_settled(channel) && now - channel->active_at >= IDLE_ENOUGH));
}

static gpusum_status make_room(struct channels *channels, const struct client *newcomer,
                               gpusum_error *err)
{
    struct stats *stats = channels->context->stats;
    if (channels->ending)
        return FAIL(err, GPUSUM_DRAINING, "the worker is stopping");
    if (stats->channels.used < stats->channels.limit)
        return GPUSUM_OK;
    struct channel *idlest = nullptr;
    nanos now = clock_now();
    LIST_EACH (struct channel, channel, &channels->open, link)
        if (gives_way(channel, newcomer, now) &&
            (!idlest || channel->active_at < idlest->active_at))
            idlest = channel;
    if (!idlest)
        return FAIL(err, GPUSUM_BUSY, "all the worker's %zu channels are at work",
                    (size_t)stats->channels.limit);
    end(idlest);
    stats->drops[DROP_CONNECTIONS]++;
    return GPUSUM_OK;
}

void channels_init(struct channels *channels, const struct transport_context *context)
{
    *channels = (struct channels){context, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&channels->open);
    struct stats *stats = context->stats;
    stats->channels.limit =
        MIN(stats->memory.limit / (CHANNEL_MAILBOXES * CHANNEL_ROOM), stats->connections.limit / 2);
}

gpusum_status channels_make_room(struct channels *channels, uint64_t client_number,
                                 gpusum_error *err)
{
    struct clients *clients = &channels->context->operations->clients;
    struct client *client = clients_join(clients, client_number);
    if (!client)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    pthread_mutex_lock(&channels->lock);
    gpusum_status status = make_room(channels, client, err);
    pthread_mutex_unlock(&channels->lock);
    clients_leave(clients, client);
    return status;
}

bool channels_are_settled(struct channels *channels)
{
    bool settled = true;
    pthread_mutex_lock(&channels->lock);
    LIST_EACH (struct channel, channel, &channels->open, link)
        settled &= is_settled(channel);
    pthread_mutex_unlock(&channels->lock);
    return settled;
}

void channels_end(struct channels *channels)
{
    pthread_mutex_lock(&channels->lock);
    channels->ending = true;
    LIST_EACH (struct channel, channel, &channels->open, link)
        end(channel);
    pthread_mutex_unlock(&channels->lock);
}

static gpusum_status add(struct channels *channels, struct channel *channel, gpusum_error *err)
{
    struct stats *stats = channels->context->stats;
    pthread_mutex_lock(&channels->lock);
    gpusum_status status = make_room(channels, channel->client, err);
    if (!status) {
        channel->client->channels++;
        list_append(&channels->open, &channel->link);
        stats->channels.used++;
        stats->connections.used++;
    }
    pthread_mutex_unlock(&channels->lock);
    return status;
}

static gpusum_status set_up(struct channel *channel, int memfd, gpusum_error *err)
{
    struct operations *operations = channel->channels->context->operations;
    if (mapping_open(&channel->mapping, memfd, operations->blocks.gpu, &channel->size, err))
        return err->status;
    if (channel->mapping.size != sizeof *channel->memory)
        return FAIL(err, GPUSUM_INVALID, "a channel has %zu bytes, not %zu",
                    sizeof *channel->memory, channel->mapping.size);
    channel->memory = (struct channel_memory *)channel->mapping.data;
    for (unsigned i = 0; i < CHANNEL_MAILBOXES; i++) {
        channel->requests[i].request = (struct request){.ops = &ops, .client = channel->client};
        channel->requests[i].channel = channel;
        channel->requests[i].index = i;
    }
    return GPUSUM_OK;
}

gpusum_status channel_open(struct channel **opened, struct channels *channels, int socket,
                           int memfd, uint64_t client_number, gpusum_error *err)
{
    struct channel *channel = calloc(1, sizeof *channel);
    struct clients *clients = &channels->context->operations->clients;
    if (!channel || !(channel->client = clients_join(clients, client_number))) {
        free(channel);
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    }
    channel->channels = channels;
    channel->socket = socket;
    channel->size.limit = roundup(sizeof *channel->memory, (size_t)getpagesize());
    channel->active_at = clock_now();
    pthread_mutex_init(&channel->replying, nullptr);
    pthread_cond_init(&channel->answered, nullptr);
    if (add(channels, channel, err)) {
        clients_leave(clients, channel->client);
        free(channel);
        return err->status;
    }
    if (set_up(channel, memfd, err)) {
        channel_close(channel);
        return err->status;
    }
    *opened = channel;
    return GPUSUM_OK;
}

void channel_close(struct channel *channel)
{
    struct channels *channels = channel->channels;
    struct operations *operations = channels->context->operations;
    /* After a device's failure this never ends, and the worker's exit is the client's sign. */
    pthread_mutex_lock(&channel->replying);
    while (!is_settled(channel) || channel->device_failed)
        pthread_cond_wait(&channel->answered, &channel->replying);
    pthread_mutex_unlock(&channel->replying);
    if (channel->memory)
        channel->memory->closed = true;

    pthread_mutex_lock(&channels->lock);
    end(channel);
    list_remove(&channel->link);
    pthread_mutex_unlock(&channels->lock);
    clients_leave(&operations->clients, channel->client);
    mapping_close(&channel->mapping, operations->blocks.gpu, &channel->size);
    pthread_cond_destroy(&channel->answered);
    pthread_mutex_destroy(&channel->replying);
    free(channel);
}
