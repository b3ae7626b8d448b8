/* The worker's counters. Any thread may update or read them. */
#ifndef SERVICE_OBSERVE_STATS_H
#define SERVICE_OBSERVE_STATS_H

#include "common/util.h"
#include "protocol/names.h"
#include "service/engine/counters.h"

/* X(NAME, name): why the worker closed a connection. */
#define DROP_REASONS(X)                                                                            \
    X(STALLED, stalled)                                                                            \
    X(MEMORY, memory)                                                                              \
    X(CONNECTIONS, connections)                                                                    \
    X(KEY, key)

enum drop_reason {
#define X(NAME, name) DROP_##NAME,
    DROP_REASONS(X)
#undef X
        DROP_REASON_COUNT
};

enum worker_state { WORKER_STARTING, WORKER_READY, WORKER_DRAINING, WORKER_FAILED };

struct gauge {
    atomic_size_t used, limit;
};

struct totals_stats {
    struct gauge memory; /* bytes of sums, of pushes being staged, and of snapshots */
    struct gauge count, contributors;
    atomic_size_t host_bytes; /* what totals take of the worker's own memory */
    atomic_size_t lost, transfers, waiting;
    atomic_uint_fast64_t pushes, pulls, stalled;
};

struct stats {
    _Atomic enum worker_state state;
    struct gauge memory, shared_memory, gpu_memory, resident_memory; /* bytes */
    struct gauge connections, channels; /* the channels are among the connections */
    atomic_uint_fast64_t drops[DROP_REASON_COUNT];
    char before_groups[CACHE_LINE];
    atomic_size_t waiting_parts;     /* for the other ranks of their groups */
    struct gauge group_memory;       /* bytes of meetings that no part is in */
    atomic_uint_fast64_t group_sums; /* chunks */
    struct totals_stats totals;
    /* Every request writes these, and reads `state`, so they are kept a cache line apart. */
    char gap[CACHE_LINE];
    atomic_uint_fast64_t requests[STATUS_COUNT]; /* answered, but for info, ping and hello */
    struct engine_counters engine;
};

/* Counters that are told apart by a label, as both info and the metrics show them. */
struct labelled_counts {
    const char *label;
    unsigned count;
    const char *(*name)(unsigned index); /* NULL for one that is never counted */
    size_t offset;                       /* in struct stats */
};

extern const struct labelled_counts stats_by_status, stats_by_reason;

uint64_t stats_count(const struct stats *stats, const struct labelled_counts *counts,
                     unsigned index);

#endif
