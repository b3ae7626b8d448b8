#include "client/lib/schedule/lane_pool.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/error.h"

gpusum_status lane_pool_open(struct lane_pool *pool, const struct settings *settings,
                             struct scheduler *scheduler, gpusum_error *err)
{
    unsigned endpoints = settings->endpoints.count;
    *pool = (struct lane_pool){calloc(settings->lanes, sizeof *pool->lanes), .endpoints = endpoints,
                               .turn = settings->client_number % endpoints};
    if (!pool->lanes)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (; pool->count < settings->lanes; pool->count++) {
        int fd;
        if (wake_fd_open(&fd, err))
            return GPUSUM_SYSTEM;
        pool->lanes[pool->count] = (struct lane){scheduler, pool->count % endpoints,
                                                 pool->count / endpoints, .wake_fd = fd};
    }
    return GPUSUM_OK;
}

void lane_pool_close(struct lane_pool *pool)
{
    for (unsigned i = 0; i < pool->count; i++)
        close(pool->lanes[i].wake_fd);
    free(pool->lanes);
}

void lane_pool_assign(struct lane_pool *pool, struct lane *lane, enum lane_duty duty, bool ready)
{
    pool->called -= lane->duty == CALLED && lane->ready;
    lane->ready = ready;
    atomic_store_explicit(&lane->duty, duty, memory_order_release);
    pool->called += duty == CALLED && ready;
}

void lane_pool_call_one(struct lane_pool *pool, struct lane *lane, struct wake_list *wake)
{
    lane_pool_assign(pool, lane, CALLED, lane->ready);
    wake->fds[wake->count++] = lane->wake_fd;
}

/* The first lane to each endpoint, then the second to each, and so on. Each round starts from the
 * endpoint whose turn it is. */
static struct lane *in_turn(struct lane_pool *pool, unsigned index)
{
    unsigned endpoints = pool->endpoints;
    return &pool->lanes[index - index % endpoints + (index + pool->turn) % endpoints];
}

static size_t call_some(struct lane_pool *pool, enum lane_duty duty, bool ready, size_t wanted,
                        size_t *useful, struct wake_list *wake)
{
    for (unsigned i = 0; wanted && i < pool->count; i++) {
        struct lane *lane = in_turn(pool, i);
        if (useful[lane->endpoint] && lane->duty == duty && lane->ready == ready) {
            lane_pool_call_one(pool, lane, wake);
            useful[lane->endpoint]--;
            wanted--;
        }
    }
    return wanted;
}

void lane_pool_call(struct lane_pool *pool, size_t wanted, size_t *useful, struct wake_list *wake)
{
    wanted = minus_or_zero(wanted, pool->called);
    wanted = call_some(pool, RESTING, true, wanted, useful, wake);
    call_some(pool, HUNGRY, true, wanted, useful, wake);
    /* Any endpoint may be down, so each gets a try. */
    call_some(pool, RESTING, false, wanted * pool->endpoints, useful, wake);
    pool->turn = (pool->turn + 1) % pool->endpoints;
}

bool lane_pool_has_moved(const struct lane_pool *pool, unsigned endpoint)
{
    for (unsigned i = endpoint; i < pool->count; i += pool->endpoints)
        if (pool->lanes[i].ready && pool->lanes[i].moved)
            return true;
    return false;
}

static bool is_unattended(const struct lane_pool *pool, unsigned endpoint)
{
    for (unsigned i = endpoint; i < pool->count; i += pool->endpoints)
        if (pool->lanes[i].ready || pool->lanes[i].duty != RESTING)
            return false;
    return true;
}

static struct lane *find_free(struct lane_pool *pool, unsigned endpoint)
{
    for (unsigned i = endpoint; i < pool->count; i += pool->endpoints)
        if (pool->lanes[i].duty == RESTING && pool->lanes[i].ready)
            return &pool->lanes[i];
    return nullptr;
}

struct lane *lane_pool_lend(struct lane_pool *pool, struct wake_list *wake)
{
    struct lane *lent = nullptr;
    for (unsigned i = 0; !lent && i < pool->endpoints; i++)
        lent = find_free(pool, (pool->turn + i) % pool->endpoints);
    if (!lent)
        return nullptr;
    lane_pool_assign(pool, lent, BORROWED, true);
    if (is_unattended(pool, pool->turn))
        lane_pool_call_one(pool, &pool->lanes[pool->turn], wake);
    pool->turn = (pool->turn + 1) % pool->endpoints;
    return lent;
}

void lane_pool_wake_all(const struct lane_pool *pool)
{
    for (unsigned i = 0; i < pool->count; i++)
        eventfd_write(pool->lanes[i].wake_fd, 1);
}

void wake_lanes(const struct wake_list *wake)
{
    for (unsigned i = 0; i < wake->count; i++)
        eventfd_write(wake->fds[i], 1);
}
