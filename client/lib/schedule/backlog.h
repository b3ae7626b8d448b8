/* The work that no lane has, and how it is cut into chunks. It is under the scheduler's lock. */
#ifndef CLIENT_SCHEDULE_BACKLOG_H
#define CLIENT_SCHEDULE_BACKLOG_H

#include "client/lib/schedule/window.h"
#include "client/lib/transport/transport.h"

/* Sizes here are bytes that travel in frames: of the operands and the result together. */
struct backlog {
    const struct settings *settings;
    struct link jobs;   /* with elements that are not yet issued */
    struct link parked; /* chunks to send again; none is a pack */
    size_t least_chunk; /* a smaller one is not worth waking another lane for */
    size_t load;        /* what `jobs` will take of the lanes' windows */
};

/* The largest that chunks are cut. */
size_t backlog_full_chunk(const struct settings *settings);

void backlog_init(struct backlog *backlog, const struct settings *settings);

/* Lanes in shared memory cost less to wake, so from now on smaller jobs are spread over them. */
void backlog_note_shared_memory(struct backlog *backlog);

static inline bool backlog_empty(const struct backlog *backlog)
{
    return list_empty(&backlog->jobs) && list_empty(&backlog->parked);
}

/* Whether more than one lane can speed the job up. */
bool backlog_would_stripe(const struct backlog *backlog, const struct job *job);

void backlog_add(struct backlog *backlog, struct job *job, bool urgent);

/* Gives up on the elements that are not yet issued, if there are any. */
void backlog_withdraw(struct backlog *backlog, struct job *job);

/* A job's parked chunks stay in order. Ranks that sent their parts again in different orders could
 * otherwise keep missing each other. */
void backlog_park(struct backlog *backlog, struct chunk *chunk);

/* What a lane can take next. */
struct cut_rules {
    struct chunk_limit most;
    const struct transport *transport;
    uint64_t worker; /* its contact_id */
};

/* These cut a chunk to the rules, and give NULL when out of memory. The first takes the next part
 * of a listed job, packed with later jobs if it can be. The second takes a parked chunk, or its
 * first part. */
struct chunk *backlog_cut(struct backlog *backlog, struct job *job, const struct cut_rules *rules);
struct chunk *backlog_cut_parked(struct backlog *backlog, struct chunk *parked,
                                 const struct cut_rules *rules);

/* Whether cutting a chunk again, for half its load, would give a smaller one. */
bool backlog_can_halve(const struct chunk *chunk);

#endif
