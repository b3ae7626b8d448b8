/* The state machine that lane.h describes. */
#include "client/lib/schedule/lane.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/lib/interruption.h"
#include "client/lib/schedule/in_flight.h"
#include "client/lib/schedule/outcomes.h"
#include "common/error.h"

constexpr nanos FIRST_PAUSE = MILLISECOND;
constexpr nanos LONGEST_PAUSE = 64 * MILLISECOND;
constexpr nanos LONGEST_PAUSE_TO_DIAL = 256 * MILLISECOND;

/* The worker gives each new connection to its least busy I/O thread, but counts one only once it is
 * set up. Lanes that arrived together would share a thread, which can take three times as long. So
 * they take turns, also with those of up to 15 other ranks. */
constexpr nanos STAGGER = MILLISECOND;
enum { LARGEST_CROWD = 16 };

/* After a worker had no room for a channel. */
constexpr nanos MOVE_AGAIN_AFTER = SECOND;

enum { HELLO_ID = 0 };

static bool shares_memory(const struct lane *lane)
{
    return lane->connection && lane->connection->transport->shares_memory;
}

static bool is_waiting(const struct lane *lane)
{
    return lane->state == LANE_GREETING || lane->chunk_count;
}

/* Each pause is twice the last, and stretched at random so that clients do not return together. */
static void back_off(struct lane *lane)
{
    nanos now = clock_now(), timeout = lane->scheduler->settings->timeout;
    if (now < lane->resume_at)
        return;
    nanos longest = lane->state == LANE_DOWN ? LONGEST_PAUSE_TO_DIAL : LONGEST_PAUSE;
    lane->pause = MAX(MIN(2 * lane->pause, MIN(longest, timeout / 16)), FIRST_PAUSE);
    lane->resume_at = now + lane->pause + rand_r(&lane->jitter) % lane->pause;
}

/* Transitions. */

static void go_down(struct lane *lane, const gpusum_error *cause)
{
    struct connection *connection = lane->connection;
    /* Workers close idle connections when they need the room. That is no trouble. */
    bool hung_up = cause->status == GPUSUM_TIMEOUT; /* as any trouble is that may pass */
    bool was_idle = lane->state == LANE_READY && !lane->chunk_count && hung_up;
    lane->route.address += lane->state == LANE_GREETING;
    lane->state = LANE_DOWN;
    if (connection)
        connection->transport->hang_up(connection);
    back_off(lane);
    if (was_idle)
        scheduler_stand_down(lane->scheduler, lane);
    else
        scheduler_report(lane->scheduler, lane, cause);
    outcome_of_loss(lane, cause);
    if (connection)
        connection->transport->free(connection);
    lane->connection = nullptr;
}

static void leave(struct lane *lane, const gpusum_error *cause)
{
    lane->route.address += lane->state == LANE_GREETING;
    lane->state = LANE_LEAVING;
    if (lane->chunk_count)
        scheduler_report(lane->scheduler, lane, cause);
    else
        go_down(lane, cause);
}

static void send_hello(struct lane *lane)
{
    struct wire_request hello = {.operation = WIRE_HELLO,
                                 .id = HELLO_ID,
                                 .client = lane->scheduler->settings->client_number};
    lane->connection->transport->send(lane->connection, &hello, nullptr, 0, nullptr);
}

static void greet(struct lane *lane)
{
    gpusum_error err;
    lane->state = LANE_GREETING;
    if (!lane->connection && zmq_transport.open(&lane->connection, &lane->route, &err)) {
        timeout_was_waiting(&lane->scheduler->timeout, NEVER); /* for a name server */
        go_down(lane, &err);
        return;
    }
    send_hello(lane);
    lane->greeted_at = clock_now();
    silence_break(&lane->silence, lane->greeted_at);
}

/* Swaps the socket for a channel, if the worker is on this host. After any failure the socket
 * stays. */
static void move_to_shared_memory(struct lane *lane, const struct wire_welcome *welcome)
{
    struct connection *socket = lane->connection;
    gpusum_error err = {.status = GPUSUM_DENIED};
    if (!lane->route.settings->socket_only && socket->transport->find_contact(socket, welcome) &&
        !shm_transport.open(&lane->connection, &lane->route, &err)) {
        socket->transport->hang_up(socket);
        socket->transport->free(socket);
        error_clear(&err);
    }
    nanos now = timeout_tick(&lane->scheduler->timeout);
    bool reachable = err.status != GPUSUM_DENIED;
    blocks_set_contact(lane->route.blocks, reachable ? &lane->route.contact : nullptr);
    nanos pause = MOVE_AGAIN_AFTER + rand_r(&lane->jitter) % MOVE_AGAIN_AFTER;
    lane->move_at = err.status && reachable ? now + pause : NEVER;
}

/* Returns as outcome_of_reply does. */
static gpusum_status take_welcome(struct lane *lane, const struct incoming *incoming,
                                  gpusum_error *err)
{
    gpusum_status status = incoming->reply.status;
    if (status == GPUSUM_INVALID)
        return FAIL(err, GPUSUM_PROTOCOL, "the worker is older than this library; upgrade it");
    if (status)
        return err->status =
                   reply_error(incoming, err) == GPUSUM_PROTOCOL ? status : GPUSUM_DRAINING;
    struct wire_welcome welcome;
    if (incoming->body.size != sizeof welcome)
        return FAIL(err, GPUSUM_PROTOCOL, "bad reply: it is not the answer to a hello");
    if (lane->state != LANE_GREETING) /* it was only a probe */
        return GPUSUM_OK;
    memcpy(&welcome, incoming->body.data, sizeof welcome);
    nanos latency = clock_now() - lane->greeted_at;
    if (!shares_memory(lane))
        move_to_shared_memory(lane, &welcome);
    lane->state = LANE_READY;
    lane->silences_known = lane->scheduler->health.silences;
    lane->silence.unanswered_greetings = 0;
    scheduler_greeted(lane->scheduler, lane, &incoming->reply, latency);
    return GPUSUM_OK;
}

static void take_reply(struct lane *lane, const struct incoming *incoming)
{
    gpusum_error err;
    bool welcome = incoming->reply.id == HELLO_ID;
    silence_break(&lane->silence, clock_now());
    gpusum_status status =
        welcome ? take_welcome(lane, incoming, &err) : outcome_of_reply(lane, incoming, &err);
    if (status == GPUSUM_DRAINING) {
        leave(lane, &err);
    } else if (status != GPUSUM_OK && status != GPUSUM_BUSY) {
        go_down(lane, &err);
    } else if (lane->state == LANE_LEAVING) {
        leave(lane, &(gpusum_error){GPUSUM_DRAINING, .message = "the worker turns work away"});
    } else if (status == GPUSUM_BUSY) {
        back_off(lane);
        scheduler_report(lane->scheduler, lane, &err);
    } else if (!welcome) {
        lane->pause = 0;
    }
}

/* Handles one reply, or the end of the connection. False if there is neither. */
static bool take_news(struct lane *lane)
{
    struct connection *connection = lane->connection;
    struct incoming incoming;
    gpusum_error err;
    enum news news =
        connection ? connection->transport->receive(connection, &incoming, &err) : NO_NEWS;
    if (news == A_REPLY)
        take_reply(lane, &incoming);
    else if (news == THE_END)
        go_down(lane, &err);
    return news != NO_NEWS;
}

/* Looks for signs of life, and gives up if there have been none. Returns when to call again. */
static nanos watch_silence(struct lane *lane, nanos now)
{
    struct scheduler *scheduler = lane->scheduler;
    const struct settings *settings = scheduler->settings;
    struct silence *silence = &lane->silence;
    bool greeting = lane->state == LANE_GREETING;
    /* A TCP address may stand for several workers, unless it has led straight to one. */
    bool nowhere_else =
        settings->endpoints.count == 1 && (lane->route.endpoint->path || shares_memory(lane));
    if (now >= silence_next_sample(silence, settings)) {
        const struct transport *transport = lane->connection->transport;
        uint64_t bytes = transport->bytes_moved ? transport->bytes_moved(lane->connection) : 0;
        if (silence_sample(silence, bytes, greeting, now) && !greeting)
            scheduler_bytes_moved(scheduler, lane);
        if (!greeting && !nowhere_else && silence_wants_probe(silence, settings, now)) {
            send_hello(lane);
            return now;
        }
    }
    nanos patience =
        nowhere_else ? settings->timeout : silence_patience(silence, settings, greeting);
    nanos deadline =
        MIN(timeout_after(&scheduler->timeout, silence->since, patience), in_flight_deadline(lane));
    if (now < deadline)
        return MIN(deadline, silence_next_sample(silence, settings));

    /* Every other lane is now in doubt, or the lost chunks could go straight to a worker that is
     * just as silent. */
    if (greeting)
        silence->unanswered_greetings++;
    else
        scheduler->health.silences++;
    go_down(lane, &(gpusum_error){GPUSUM_TIMEOUT, .message = "no answer"});
    return now;
}

/* The steps that both kinds of driver take. */

/* A worker that went while the lane rested must not be taken to have lost what is sent next. */
static void catch_up(struct lane *lane)
{
    if (lane->connection && lane->connection->transport->resume)
        lane->connection->transport->resume(lane->connection);
    take_news(lane);
}

/* Sends what it can. False if the lane is not ready, or has to pause. */
static bool send_chunks(struct lane *lane, struct job *only, nanos now)
{
    if (lane->state == LANE_READY &&
        (lane->silences_known != lane->scheduler->health.silences || now >= lane->move_at)) {
        lane->state = LANE_DOUBTED;
        scheduler_stand_down(lane->scheduler, lane);
    }
    if (lane->state != LANE_READY || now < lane->resume_at)
        return false;
    if (!lane->chunk_count)
        silence_break(&lane->silence, now);
    gpusum_error err;
    if (in_flight_fill(lane, only, &err))
        leave(lane, &err);
    return lane->state == LANE_READY;
}

static bool is_called(const void *arg)
{
    const struct lane *lane = arg;
    return lane->duty == CALLED || lane->scheduler->closing;
}

static bool has_news_or_call(const void *arg)
{
    const struct lane *lane = arg;
    return lane->connection->transport->has_news(lane->connection) ||
           (lane->state == LANE_READY && in_flight_has_room(lane) && is_called(lane));
}

static void sleep_until(struct lane *lane, nanos deadline, int wake_fd)
{
    struct pollfd fds[] = {{lane->route.stop_fd, POLLIN, 0}, {wake_fd, POLLIN, 0}};
    if (lane->connection)
        lane->connection->transport->wait(lane->connection, fds, deadline);
    else
        poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline));
    if (fds[1].revents)
        eventfd_read(wake_fd, &(eventfd_t){0});
}

/* Takes news, or else waits until there may be something to do, or `latest`. `wake_fd` is -1 for a
 * borrowed lane. */
static void await_news(struct lane *lane, nanos now, nanos latest, int wake_fd)
{
    struct scheduler *scheduler = lane->scheduler;
    nanos expiry = scheduler_expire(scheduler, now);
    if (take_news(lane))
        return;
    nanos again =
        now < lane->resume_at ? lane->resume_at : now + timeout_tick_length(&scheduler->timeout);
    nanos watch = lane->connection && is_waiting(lane) ? watch_silence(lane, now) : NEVER;
    bool spins = shares_memory(lane) && lane->chunk_count && now >= lane->resume_at;
    if (!spins || !spin_until(&lane->news_spinner, has_news_or_call, lane)) {
        sleep_until(lane, MIN(MIN(watch, expiry), MIN(again, latest)), wake_fd);
        if (spins)
            spin_woke(&lane->news_spinner);
    }
    take_news(lane);
}

/* A caller's thread. It leaves connecting, and pausing after a refusal, to the lane's own. */

void lane_drive(struct lane *lane, struct job *job)
{
    nanos latest = interruption_due(lane->scheduler->settings);
    catch_up(lane);
    while (!job->done) {
        nanos now = timeout_tick(&lane->scheduler->timeout);
        if (now >= latest || !send_chunks(lane, job, now) || !lane->chunk_count)
            break;
        await_news(lane, now, latest, -1);
    }
    scheduler_hand_back(lane->scheduler, lane);
}

/* The lane's own thread. */

static bool needs_greeting(const struct lane *lane)
{
    return lane->state == LANE_DOWN || (lane->state == LANE_DOUBTED && !lane->chunk_count);
}

static unsigned turn_to_dial(const struct lane *lane)
{
    const struct settings *settings = lane->scheduler->settings;
    unsigned crowd = MIN(settings->crowd, LARGEST_CROWD);
    return lane->place * crowd + settings->place_in_crowd % crowd;
}

/* Returns when the scheduler lets the lane rest, or the client is closing. */
static void work(struct lane *lane)
{
    /* Even if others finish the job first, the next one will find this lane connected. */
    bool owes_greeting = needs_greeting(lane);
    if (lane->state == LANE_DOWN && !lane->scheduler->any_moved)
        lane->resume_at = MAX(lane->resume_at, clock_now() + turn_to_dial(lane) * STAGGER);
    catch_up(lane);
    while (!lane->scheduler->closing) {
        nanos now = timeout_tick(&lane->scheduler->timeout);
        bool sending = send_chunks(lane, nullptr, now);
        if (needs_greeting(lane) && now >= lane->resume_at) {
            greet(lane);
            owes_greeting = false;
        }
        if (!is_waiting(lane) && !owes_greeting) {
            if (scheduler_rest(lane->scheduler, lane))
                return;
            if (sending) /* work came in between */
                continue;
        }
        await_news(lane, now, NEVER, lane->wake_fd);
    }
}

/* A resting lane may be borrowed, so this touches only what is its thread's alone. */
static void await_call(struct lane *lane, bool spins)
{
    if (spins && spin_until(&lane->call_spinner, is_called, lane))
        return;
    struct pollfd fds[] = {{lane->route.stop_fd, POLLIN, 0}, {lane->wake_fd, POLLIN, 0}};
    while (!is_called(lane)) {
        poll(fds, COUNT_OF(fds), -1);
        eventfd_read(lane->wake_fd, &(eventfd_t){0});
    }
    spin_woke(&lane->call_spinner);
}

static void *run(void *arg)
{
    struct lane *lane = arg;
    for (await_call(lane, false); !lane->scheduler->closing;
         await_call(lane, lane->scheduler->any_moved))
        work(lane);
    return nullptr;
}

gpusum_status lane_start(struct lane *lane, struct blocks *blocks, int stop_fd, gpusum_error *err)
{
    struct scheduler *scheduler = lane->scheduler;
    const struct settings *settings = scheduler->settings;
    lane->route = (struct route){
        .settings = settings,
        .endpoint = &settings->endpoints.items[lane->endpoint],
        .blocks = blocks,
        .stop_fd = stop_fd,
        .dialling = &scheduler->dialling,
        .reached = &scheduler->health.reached,
    };
    lane->jitter = (unsigned)settings->client_number + (unsigned)lane->wake_fd;
    list_init(&lane->chunks);
    return thread_start(&lane->thread, "gpusum-lane", run, lane, err);
}

void lane_join(struct lane *lane)
{
    pthread_join(lane->thread, nullptr);
    if (!lane->connection)
        return;
    lane->connection->transport->hang_up(lane->connection);
    LIST_EACH (struct chunk, chunk, &lane->chunks, link) {
        in_flight_remove(lane, chunk);
        scheduler_park(lane->scheduler, chunk, (struct attempt){lane, CHUNK_OTHER, nullptr});
    }
    lane->connection->transport->free(lane->connection);
}
