/* How jobs enter the backlog, come back to it, and complete. Only scheduler.c calls these, and it
 * holds its lock for all but lifecycle_complete_pack. */
#ifndef CLIENT_SCHEDULE_LIFECYCLE_H
#define CLIENT_SCHEDULE_LIFECYCLE_H

#include "client/lib/schedule/scheduler.h"

/* A job that is empty or withdrawn completes at once. An urgent one goes before all others. */
void lifecycle_add_job(struct scheduler *scheduler, struct job *job, bool urgent);

/* No more of it is sent, and it completes once its chunks have ended. */
void lifecycle_fail_job(struct scheduler *scheduler, struct job *job, const gpusum_error *cause);

/* These fail what is in the backlog: all whose deadline is not after `due`, or all that is
 * withdrawn. */
void lifecycle_fail_backlog(struct scheduler *scheduler, nanos due, const gpusum_error *cause);
void lifecycle_fail_withdrawn(struct scheduler *scheduler);

/* Frees a chunk that is not a pack. With no `cause`, its job's outcome stays as it is. */
void lifecycle_end_chunk(struct scheduler *scheduler, struct chunk *chunk,
                         const gpusum_error *cause);

/* Takes a chunk back, to be sent again if its job still needs it. */
void lifecycle_park(struct scheduler *scheduler, struct chunk *chunk);

/* Frees a pack, and puts its jobs back. An error in the reply to a pack may be one pair's alone.
 * Its jobs are then no longer `packable`, so a batch full of overflows is sent twice at most. */
void lifecycle_unpack(struct scheduler *scheduler, struct chunk *pack, bool packable);

/* Frees a pack that has succeeded. Its jobs were submitted, and are wholly in it, so nothing else
 * can reach them. */
void lifecycle_complete_pack(struct scheduler *scheduler, struct chunk *pack);

#endif
