#include "client/lib/schedule/window.h"

#include "common/util.h"

constexpr size_t FIRST_WINDOW = 256 * KIB;
constexpr size_t LEAST_WINDOW = 16 * KIB;
constexpr nanos LONGEST_HORIZON = 500 * MILLISECOND;

enum { GROWTH = 4 };

/* Tiny frames cost so much that an overloaded worker would look like an ever slower path. So a
 * chunk of many operands may pass the path's amount by this factor, once that is measured. It never
 * passes the allowance. */
enum { STRETCH = 4 };

/* Many clients may have been given a large allowance, each while it was alone, and then all start
 * at once. So after a pause a client keeps only a small part of it, until the next reply. */
constexpr nanos ALLOWANCE_LASTS = 100 * MILLISECOND;
enum { STALE_ALLOWANCE_DIVISOR = 128 };

void window_init(struct window *window, nanos timeout)
{
    *window = (struct window){
        .allowance = FIRST_WINDOW,
        .path = FIRST_WINDOW,
        .largest_chunk = SIZE_MAX,
        .horizon = MIN(timeout / 20, LONGEST_HORIZON),
        .answered_at = NEVER,
    };
}

static size_t window_size(const struct window *window)
{
    return MAX(MIN(window->allowance, window->path), LEAST_WINDOW);
}

size_t window_room(const struct window *window)
{
    return minus_or_zero(window_size(window), window->in_flight);
}

struct chunk_limit window_next_chunk(struct window *window, nanos now)
{
    if (!window->in_flight && now - ALLOWANCE_LASTS > window->answered_at) {
        window->allowance /= STALE_ALLOWANCE_DIVISOR;
        window->answered_at = NEVER;
    }
    /* Two chunks at least, so that one goes out while the other comes back. And no slivers. */
    size_t size = window_size(window), room = window_room(window);
    if (room < MIN(size / 4, MIB)) {
        window->held_back = true;
        return (struct chunk_limit){0};
    }
    size_t stretch = window->delivered && !window->failing ? STRETCH : 1;
    size_t stretched_size = MAX(MIN(window->allowance, stretch * window->path), size);
    return (struct chunk_limit){
        .usual = MIN(MIN(size / 2, room), window->largest_chunk),
        .stretched = MIN(stretched_size - window->in_flight, window->largest_chunk),
    };
}

void window_send(struct window *window, struct chunk *chunk, nanos now)
{
    window->in_flight += chunk->load;
    chunk->delivered_before = window->delivered;
    chunk->sent_at = now;
}

/* What was delivered while one chunk was in flight gives the rate. A client that sends little sees
 * a low rate on any path, so a prompt reply never narrows the window. */
static void follow_rate(struct window *window, const struct chunk *chunk, nanos now)
{
    double delivered = (double)(window->delivered - chunk->delivered_before);
    double scale =
        (double)(window->horizon + window->latency) / (double)MAX(now - chunk->sent_at, 1);
    size_t fitting = (size_t)(delivered * MIN(scale, GROWTH));
    window->path = scale < 1 ? MIN(window->path, fitting) : MAX(window->path, fitting);
}

void window_end(struct window *window, const struct chunk *chunk, enum chunk_fate fate, nanos now)
{
    window->in_flight -= chunk->load;
    switch (fate) {
    case CHUNK_ANSWERED:
        window->delivered += chunk->load;
        follow_rate(window, chunk, now);
        break;
    case CHUNK_REFUSED:
        window->path = window_size(window) / 2;
        break;
    case CHUNK_TOO_LARGE:
        window->largest_chunk = clamp(chunk->load / 2, 1, window->largest_chunk);
        break;
    case CHUNK_LOST:
        window->path = MIN(window->path, FIRST_WINDOW);
        break;
    case CHUNK_OTHER:
        return;
    }
    window->failing = fate != CHUNK_ANSWERED;
}

void window_allow(struct window *window, uint64_t allowance, nanos now)
{
    window->allowance = allowance ? allowance : SIZE_MAX;
    window->answered_at = now;
}

void window_greeted(struct window *window, nanos latency)
{
    window->latency = window->latency ? MIN(window->latency, latency) : latency;
    window->largest_chunk = SIZE_MAX;
}
