#include "service/transport/zmq/memory_guard.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/util.h"
#include "service/config/memory_budget.h"

constexpr nanos TRIM_AFTER = SECOND;

/* A sanitizer's own records would have innocent clients dropped. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZER_ROOM (4 * GIB)
#else
#define SANITIZER_ROOM 0
#endif

/* By default glibc returns each large frame to the system and faults the next one in afresh, which
 * costs a fifth of the throughput. */
void memory_guard_tune_malloc(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
}

/* Private memory only: shared blocks have a limit of their own. */
static size_t measure(const struct memory_guard *guard)
{
    char text[128] = "", *at = text;
    if (pread(guard->statm, text, sizeof text - 1, 0) <= 0)
        return 0;
    strtoull(at, &at, 10);
    size_t pages = strtoull(at, &at, 10), shared = strtoull(at, &at, 10);
    size_t bytes = minus_or_zero(pages, shared) * (size_t)getpagesize();
    guard->stats->resident_memory.used = bytes;
    return bytes;
}

/* What has limits of its own: the staging buffers, and totals. */
static size_t bytes_apart(const struct stats *stats)
{
    size_t bytes = stats->totals.host_bytes;
    for (unsigned i = 0; i < stats->engine.device_count; i++)
        bytes += stats->engine.devices[i].pinned;
    return bytes;
}

static size_t ceiling(const struct memory_guard *guard)
{
    size_t bytes = guard->base_ceiling + bytes_apart(guard->stats);
    guard->stats->resident_memory.limit = bytes;
    return bytes;
}

gpusum_status memory_guard_open(struct memory_guard *guard, struct stats *stats, gpusum_error *err)
{
    *guard = (struct memory_guard){
        .statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
        .stats = stats,
        .quiet_for = TRIM_AFTER,
    };
    if (guard->statm < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot open /proc/self/statm: %m");
    size_t resident = measure(guard);
    guard->at_start = minus_or_zero(resident, bytes_apart(stats));
    guard->base_ceiling =
        guard->at_start + 2 * stats->memory.limit + memory_budget().slack + SANITIZER_ROOM;
    ceiling(guard);
    return GPUSUM_OK;
}

void memory_guard_close(struct memory_guard *guard)
{
    if (guard->stats)
        close(guard->statm);
}

static bool over_after_trimming(const struct memory_guard *guard)
{
    malloc_trim(0);
    return measure(guard) > ceiling(guard);
}

bool memory_guard_tick(struct memory_guard *guard, struct connections *connections,
                       size_t client_allowance, nanos elapsed, bool active)
{
    guard->over = measure(guard) > ceiling(guard) && over_after_trimming(guard);
    if (guard->over) {
        const struct stats *stats = guard->stats;
        size_t used = stats->resident_memory.used;
        size_t known = guard->at_start + bytes_apart(stats) + stats->memory.used;
        struct shortage shortage = {used - stats->resident_memory.limit, minus_or_zero(used, known),
                                    client_allowance};
        shedding_tick(&guard->shedding, connections, shortage, elapsed);
        active = true;
    } else {
        guard->shedding = (struct shedding){0};
    }

    if (active)
        guard->quiet_for = 0;
    else if (guard->quiet_for < TRIM_AFTER && (guard->quiet_for += elapsed) >= TRIM_AFTER)
        over_after_trimming(guard);
    return guard->quiet_for < TRIM_AFTER;
}
