#include "client/lib/schedule/backlog.h"

#include <stdlib.h>

#include "protocol/names.h"

/* For each operand of a pair. Below this, another lane costs more in wake-ups than it saves. */
constexpr size_t LEAST_CHUNK = 128 * KIB;
constexpr size_t LEAST_CHUNK_IN_SHARED_MEMORY = 64 * KIB;

/* For each operand, however many there are: frames cost as much as copying a few KiB. */
constexpr size_t LEAST_FRAME = 8 * KIB;

enum {
    /* A shared byte costs a lane this many times less than one in a frame. Its chunks are cut only
     * so that the timeout sees progress. */
    SHARED_DISCOUNT = 128,
    MOST_IN_PACK = 2048,
    /* How many jobs of other kinds a pack may pass over. */
    MOST_SKIPPED = 1024,
};

size_t backlog_full_chunk(const struct settings *settings)
{
    return 3 * settings->chunk_size;
}

void backlog_init(struct backlog *backlog, const struct settings *settings)
{
    *backlog =
        (struct backlog){settings, .least_chunk = 3 * MIN(LEAST_CHUNK, settings->chunk_size)};
    list_init(&backlog->jobs);
    list_init(&backlog->parked);
}

void backlog_note_shared_memory(struct backlog *backlog)
{
    backlog->least_chunk = MIN(backlog->least_chunk, 3 * LEAST_CHUNK_IN_SHARED_MEMORY);
}

static size_t load_of(const struct job *job, struct framing framing, size_t count)
{
    size_t all = job_element_bytes(job);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a pack has at least one job. */
    return wire_overhead(job->spec.operands) + count * framing.bytes +
           count * (all - framing.bytes) / SHARED_DISCOUNT;
}

static size_t load_left(const struct job *job)
{
    size_t left = job->count - job->issued;
    if (job->packable)
        return left * sum_element_bytes(&job->spec);
    /* However small, such a job is a round trip that another lane could be making. */
    return left ? MAX(load_of(job, job->framing, left), 3 * LEAST_CHUNK) : 0;
}

bool backlog_would_stripe(const struct backlog *backlog, const struct job *job)
{
    if (job->parts)
        return job->count > job->parts->length;
    size_t bytes = job->count * job->framing.bytes;
    if (job->total)
        return wire_can_be_cut(job->operation) && bytes > backlog->settings->chunk_size;
    return bytes >= 2 * backlog->least_chunk;
}

void backlog_add(struct backlog *backlog, struct job *job, bool urgent)
{
    list_append(urgent ? backlog->jobs.next : &backlog->jobs, &job->link);
    backlog->load += load_left(job);
}

static void issue(struct backlog *backlog, struct job *job, size_t count)
{
    backlog->load -= load_left(job);
    job->issued += count;
    backlog->load += load_left(job);
    if (job->issued == job->count)
        list_remove(&job->link);
}

void backlog_withdraw(struct backlog *backlog, struct job *job)
{
    if (job->issued < job->count)
        issue(backlog, job, job->count - job->issued);
}

void backlog_park(struct backlog *backlog, struct chunk *chunk)
{
    struct link *before = &backlog->parked;
    for (; before->prev != &backlog->parked; before = before->prev) {
        const struct chunk *other = CONTAINER_OF(before->prev, struct chunk, link);
        if (other->jobs[0] != chunk->jobs[0] || other->first < chunk->first)
            break;
    }
    list_append(before, &chunk->link);
}

/* Chunks shrink as the backlog runs out, so that a small job still uses every lane, and the lanes
 * of a large one finish together. */
static size_t chunk_bytes(const struct backlog *backlog)
{
    const struct settings *settings = backlog->settings;
    return clamp(backlog->load / settings->lanes, backlog->least_chunk,
                 backlog_full_chunk(settings));
}

/* The elements whose load is `most`. Many operands take so much for their records alone that the
 * frames get at least as much, or a narrow window would carry next to nothing. */
static size_t length_within(const struct job *job, struct framing framing, size_t most)
{
    size_t overhead = wire_overhead(job->spec.operands);
    size_t bytes = clamp(most, 2 * overhead, SIZE_MAX / SHARED_DISCOUNT) - overhead;
    return bytes * SHARED_DISCOUNT / (load_of(job, framing, SHARED_DISCOUNT) - overhead);
}

static bool shares_blocks(const struct job *job, const struct cut_rules *rules)
{
    return rules->transport->shares_memory && !job_was_refused_by(job, rules->worker);
}

static size_t range_length(const struct backlog *backlog, const struct job *job, size_t left,
                           const struct cut_rules *rules, bool shares)
{
    const struct settings *settings = backlog->settings;
    if (!wire_can_be_cut(job->operation))
        return job->parts ? MIN(left, job->parts->length) : left;
    struct framing framing = job_framing(job, shares);
    size_t length = SHARED_DISCOUNT * backlog_full_chunk(settings) / job_element_bytes(job);
    size_t longest = length_within(job, framing, rules->most.usual);
    if (framing.bytes) {
        size_t least = MIN(LEAST_FRAME, settings->chunk_size) / type_size(job->spec.type);
        length = MAX(least, MIN(length, chunk_bytes(backlog) / framing.bytes));
        longest = MAX(longest, MIN(least, length_within(job, framing, rules->most.stretched)));
    }
    longest = MIN(longest, rules->transport->capacity(&job->spec, framing));
    /* A chunk of a total takes several hand-overs in the worker, so it shrinks less to use more
     * lanes. It is cut between elements. */
    if (job->total && framing.bytes) {
        length = clamp(length, settings->chunk_size, 2 * settings->chunk_size);
        length = longest = MAX(MIN(length, longest), CUT_STEP);
    }
    length = MIN(length, longest);
    length = length < CUT_STEP ? MAX(length, 1) : length - length % CUT_STEP;
    /* A short rest is not worth a chunk of its own. */
    bool whole = left * framing.bytes <= backlog_full_chunk(settings) && left < 2 * length;
    return whole && left <= longest ? left : MIN(left, length);
}

static bool packs_with(const struct job *job, const struct job *first)
{
    return job->packable && job->spec.type == first->spec.type &&
           job->spec.overflow == first->spec.overflow;
}

/* Lists `first` and the jobs after it that can share its chunk, and returns how many. */
static size_t find_pack(const struct backlog *backlog, struct job *first,
                        const struct cut_rules *rules, struct job **jobs)
{
    struct framing framing = job_framing(first, false);
    size_t room = MIN(chunk_bytes(backlog), rules->most.usual) / framing.bytes;
    room = MIN(room, rules->transport->capacity(&first->spec, framing));
    size_t count = 0, skipped = 0;
    for (struct link *at = &first->link; at != &backlog->jobs; at = at->next) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        job_prefetch_later(job);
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

static struct chunk *new_chunk(size_t first, size_t job_count)
{
    struct chunk *chunk = malloc(sizeof *chunk + job_count * sizeof(struct job *));
    if (chunk)
        *chunk = (struct chunk){.first = first, .job_count = job_count};
    return chunk;
}

static void set_load(struct chunk *chunk, bool shares)
{
    chunk->shares_blocks = shares;
    chunk->load = load_of(chunk->jobs[0], chunk_framing(chunk), chunk->count);
}

/* This is the lanes' longest stay under the lock, so it writes to as few of the jobs as it can:
 * they leave the list a run at a time, and their counts stay as they are. */
static struct chunk *cut_pack(struct backlog *backlog, struct job **jobs, size_t count)
{
    struct chunk *pack = new_chunk(0, count);
    if (!pack)
        return nullptr;
    for (size_t i = 0, run = 0; i < count; i++) {
        pack->jobs[i] = jobs[i];
        pack->count += jobs[i]->count;
        if (i + 1 == count || jobs[i]->link.next != &jobs[i + 1]->link) {
            list_remove_run(&jobs[run]->link, &jobs[i]->link);
            run = i + 1;
        }
    }
    backlog->load -= pack->count * sum_element_bytes(&jobs[0]->spec);
    set_load(pack, false);
    return pack;
}

struct chunk *backlog_cut(struct backlog *backlog, struct job *job, const struct cut_rules *rules)
{
    struct job *jobs[MOST_IN_PACK];
    size_t count = job->packable ? find_pack(backlog, job, rules, jobs) : 0;
    if (count > 1)
        return cut_pack(backlog, jobs, count);

    struct chunk *chunk = new_chunk(job->issued, 1);
    if (!chunk)
        return nullptr;
    backlog->load -= load_left(job);
    job->packable = false;
    backlog->load += load_left(job);
    chunk->jobs[0] = job;
    bool shares = shares_blocks(job, rules);
    chunk->count =
        count ? job->count : range_length(backlog, job, job->count - job->issued, rules, shares);
    job->chunks++;
    issue(backlog, job, chunk->count);
    set_load(chunk, shares);
    return chunk;
}

struct chunk *backlog_cut_parked(struct backlog *backlog, struct chunk *parked,
                                 const struct cut_rules *rules)
{
    struct job *job = parked->jobs[0];
    struct chunk *chunk = parked;
    bool shares = shares_blocks(job, rules);
    size_t length = range_length(backlog, job, parked->count, rules, shares);
    if (length == parked->count) {
        list_remove(&parked->link);
    } else if ((chunk = new_chunk(parked->first, 1))) {
        chunk->jobs[0] = job;
        job->chunks++;
        chunk->count = length;
        parked->first += length;
        parked->count -= length;
    }
    if (chunk)
        set_load(chunk, shares);
    return chunk;
}

bool backlog_can_halve(const struct chunk *chunk)
{
    const struct job *job = chunk->jobs[0];
    size_t least = job->total ? CUT_STEP : 1;
    return wire_can_be_cut(job->operation) &&
           (chunk_is_pack(chunk) ||
            MAX(length_within(job, chunk_framing(chunk), chunk->load / 2), least) < chunk->count);
}
