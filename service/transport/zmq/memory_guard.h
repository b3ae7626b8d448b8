/* Keeps the worker's resident memory under its ceiling. libzmq takes in messages before the worker
 * can refuse them, so admission alone does not. The zmq thread owns this. */
#ifndef SERVICE_TRANSPORT_ZMQ_MEMORY_GUARD_H
#define SERVICE_TRANSPORT_ZMQ_MEMORY_GUARD_H

#include "service/transport/zmq/shedding.h"

struct memory_guard {
    int statm;
    struct stats *stats;
    size_t base_ceiling, at_start; /* without the staging buffers and totals, which change */
    bool over;
    struct shedding shedding;
    nanos quiet_for;
};

/* Makes malloc keep freed frames for reuse. Call it before any thread starts. */
void memory_guard_tune_malloc(void);

/* Sets the ceiling from today's use and limits.memory. */
gpusum_status memory_guard_open(struct memory_guard *guard, struct stats *stats, gpusum_error *err);
void memory_guard_close(struct memory_guard *guard);

/* Measures, drops connections while over the ceiling, and hands free memory back to the system
 * once the worker is no longer `active`. True while it wants further calls for that. */
bool memory_guard_tick(struct memory_guard *guard, struct connections *connections,
                       size_t client_allowance, nanos elapsed, bool active);

#endif
