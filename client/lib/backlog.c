#include "client/lib/backlog.h"

#include <stdlib.h>

#include "protocol/names.h"

/* For each operand of a pair. Below this, another lane costs more in wake-ups than it saves. */
#define LEAST_CHUNK (128 * KIB)

/* For each operand, however many there are: frames cost as much as copying a few KiB. */
#define LEAST_FRAME (8 * KIB)

enum {
    /* A shared byte costs a lane this many times less than one in a frame. Its chunks are cut only
     * so that the timeout sees progress. */
    SHARED_DISCOUNT = 128,
    /* Small chunks count as this share of a full one, which bounds how many a lane has. */
    LEAST_LOAD_SHARE = 8,
    /* Cuts are multiples of this many elements, so chunks are aligned as well as their job. */
    CUT_STEP = 64,
    MOST_IN_PACK = 2048,
    /* How many jobs of other kinds a pack may pass over. */
    MOST_SKIPPED = 1024,
};

size_t backlog_least_chunk(const struct settings *settings)
{
    return 3 * MIN(LEAST_CHUNK, settings->chunk_size);
}

size_t backlog_full_chunk(const struct settings *settings)
{
    return 3 * settings->chunk_size;
}

void backlog_init(struct backlog *backlog, const struct settings *settings)
{
    *backlog = (struct backlog){.settings = settings};
    list_init(&backlog->jobs);
    list_init(&backlog->parked);
}

static size_t load_of(const struct backlog *backlog, const struct job *job, size_t count,
                      bool packed)
{
    size_t all = job->operation == WIRE_SUM ? sum_element_bytes(&job->spec) : 0;
    size_t framed = packed ? all : job->framed;
    return MAX(count * framed + count * (all - framed) / SHARED_DISCOUNT,
               howmany(backlog_full_chunk(backlog->settings), LEAST_LOAD_SHARE));
}

static size_t load_left(const struct backlog *backlog, const struct job *job)
{
    size_t left = job->count - job->issued;
    if (job->packable)
        return left * sum_element_bytes(&job->spec);
    return left ? load_of(backlog, job, left, false) : 0;
}

bool backlog_would_stripe(const struct backlog *backlog, const struct job *job)
{
    return job->count * job->framed >= 2 * backlog_least_chunk(backlog->settings);
}

void backlog_add(struct backlog *backlog, struct job *job, bool urgent)
{
    list_append(urgent ? backlog->jobs.next : &backlog->jobs, &job->link);
    backlog->load += load_left(backlog, job);
}

static void issue(struct backlog *backlog, struct job *job, size_t count)
{
    backlog->load -= load_left(backlog, job);
    job->issued += count;
    backlog->load += load_left(backlog, job);
    if (job->issued == job->count)
        list_remove(&job->link);
}

void backlog_withdraw(struct backlog *backlog, struct job *job)
{
    if (job->issued < job->count)
        issue(backlog, job, job->count - job->issued);
}

/* Chunks shrink as the backlog runs out, so that a small job still uses every lane, and the lanes
 * of a large one finish together. */
static size_t chunk_bytes(const struct backlog *backlog)
{
    const struct settings *settings = backlog->settings;
    return clamp(backlog->load / settings->lanes, backlog_least_chunk(settings),
                 backlog_full_chunk(settings));
}

static size_t range_length(const struct backlog *backlog, const struct job *job)
{
    const struct settings *settings = backlog->settings;
    size_t left = job->count - job->issued;
    if (job->operation != WIRE_SUM)
        return left;
    size_t length = SHARED_DISCOUNT * backlog_full_chunk(settings) / sum_element_bytes(&job->spec);
    if (job->framed) {
        size_t least = MIN(LEAST_FRAME, settings->chunk_size) / type_size(job->spec.type);
        length = MAX(least, MIN(length, chunk_bytes(backlog) / job->framed));
    }
    length = length < CUT_STEP ? MAX(length, 1) : length - length % CUT_STEP;
    bool crumb = left * job->framed <= backlog_full_chunk(settings) && left < 2 * length;
    return crumb ? left : MIN(left, length);
}

static bool packs_with(const struct job *job, const struct job *first)
{
    return job->packable && job->spec.type == first->spec.type &&
           job->spec.overflow == first->spec.overflow;
}

/* Lists `first` and the jobs after it that can share its chunk, and returns how many. */
static size_t gather(const struct backlog *backlog, struct job *first, struct job **jobs)
{
    size_t room = chunk_bytes(backlog) / sum_element_bytes(&first->spec), count = 0, skipped = 0;
    for (struct link *at = &first->link; at != &backlog->jobs; at = at->next) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (packs_with(job, first)) {
            if (job->count > room || count == MOST_IN_PACK)
                break;
            room -= job->count;
            jobs[count++] = job;
        } else if (++skipped > MOST_SKIPPED) {
            break;
        }
    }
    return count;
}

struct chunk *backlog_cut(struct backlog *backlog, struct job *job)
{
    struct job *jobs[MOST_IN_PACK];
    jobs[0] = job;
    size_t count = job->packable ? gather(backlog, job, jobs) : 0;
    count = MAX(count, 1);
    struct chunk *chunk = malloc(sizeof *chunk + count * sizeof(struct job *));
    if (!chunk)
        return NULL;
    *chunk = (struct chunk){.first = job->issued, .job_count = count};
    for (size_t i = 0; i < count; i++) {
        size_t length = job->packable ? jobs[i]->count : range_length(backlog, job);
        chunk->jobs[i] = jobs[i];
        chunk->count += length;
        jobs[i]->chunks++;
        issue(backlog, jobs[i], length);
    }
    chunk->load = load_of(backlog, job, chunk->count, chunk_is_pack(chunk));
    return chunk;
}
