/* The chunks that a lane has sent and not had answered. Whoever drives the lane calls these. */
#ifndef CLIENT_SCHEDULE_IN_FLIGHT_H
#define CLIENT_SCHEDULE_IN_FLIGHT_H

#include "client/lib/schedule/scheduler.h"

bool in_flight_has_room(const struct lane *lane);

/* Sends chunks, of `only` unless that is NULL, while the lane has room. It fails if the connection
 * is of no further use. */
gpusum_status in_flight_fill(struct lane *lane, struct job *only, gpusum_error *err);

/* The chunk of that id, or NULL. */
struct chunk *in_flight_find(const struct lane *lane, uint64_t id);

void in_flight_remove(struct lane *lane, struct chunk *chunk);

/* When the first of their jobs times out, or the wait for a withdrawn one ends; NEVER if there are
 * none. */
nanos in_flight_deadline(struct lane *lane);

#endif
