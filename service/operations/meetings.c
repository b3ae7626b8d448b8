#include "service/operations/meetings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/compare.h"
#include "common/error.h"
#include "service/operations/ranks.h"

constexpr nanos IDLE_LASTS = 60 * SECOND;

/* Idle meetings may take this share of limits.memory, beside it. */
enum { IDLE_MEMORY_DIVISOR = 4 };

struct meeting {
    struct part first; /* a copy; its wire fields start with the key in the trees */
    enum { OPEN, SUMMING, KEPT } state;
    struct link parts;
    struct ranks present, seen;

    /* While it is idle. */
    struct link link;
    nanos forget_at;
    size_t bytes;

    /* While it is kept. */
    struct shared_bytes *result;
    uint64_t *members; /* by rank */
};

static int compare_groups(const struct wire_part *a, const struct wire_part *b)
{
    return a->group != b->group ? COMPARE(a->group, b->group) : strcmp(a->name, b->name);
}

static int compare_keys(const void *left, const void *right)
{
    const struct wire_part *a = left, *b = right;
    int order = compare_groups(a, b);
    if (order)
        return order;
    return a->step != b->step ? COMPARE(a->step, b->step) : COMPARE(a->offset, b->offset);
}

/* Finds any meeting of an earlier step of the key's group. */
static int compare_with_earlier(const void *key, const void *other)
{
    const struct wire_part *a = key, *b = other;
    int order = compare_groups(a, b);
    return order ? order : -(a->step <= b->step);
}

static struct meeting *find(void *const *tree, const struct wire_part *key, __compar_fn_t compare)
{
    struct meeting **found = tfind(key, tree, compare);
    return found ? *found : nullptr;
}

bool parts_agree(const struct part *a, const struct part *b)
{
    return a->wire.size == b->wire.size && a->wire.length == b->wire.length &&
           a->count == b->count && a->spec.type == b->spec.type &&
           a->spec.out_type == b->spec.out_type && a->spec.mean == b->spec.mean &&
           a->spec.overflow == b->spec.overflow;
}

static void free_meeting(struct meeting *meeting)
{
    shared_bytes_release(meeting->result);
    free(meeting->members);
    free(meeting);
}

/* The lock is held from here down to meetings_open. */

static void expect(struct meetings *meetings, nanos time)
{
    if (time < meetings->due) {
        meetings->due = time;
        eventfd_write(meetings->wake_fd, 1);
    }
}

static void forget(struct meetings *meetings, struct meeting *meeting)
{
    tdelete(meeting, &meetings->idle_by_key, compare_keys);
    list_remove(&meeting->link);
    meetings->stats->group_memory.used -= meeting->bytes;
    free_meeting(meeting);
}

static void forget_oldest(struct meetings *meetings, nanos now)
{
    const struct gauge *memory = &meetings->stats->group_memory;
    LIST_EACH (struct meeting, meeting, &meetings->idle, link) {
        if (meeting->forget_at > now && memory->used <= memory->limit)
            return;
        forget(meetings, meeting);
    }
}

static void make_idle(struct meetings *meetings, struct meeting *meeting)
{
    tdelete(meeting, &meetings->busy_by_key, compare_keys);
    if (!tsearch(meeting, &meetings->idle_by_key, compare_keys)) {
        free_meeting(meeting);
        return;
    }
    const struct part *first = &meeting->first;
    meeting->bytes = sizeof *meeting;
    if (meeting->state == KEPT)
        meeting->bytes += first->result_bytes + first->wire.size * sizeof *meeting->members;
    meetings->stats->group_memory.used += meeting->bytes;
    meeting->forget_at = clock_now() + IDLE_LASTS;
    list_append(&meetings->idle, &meeting->link);
    expect(meetings, meeting->forget_at);
    forget_oldest(meetings, 0);
}

static void stop_waiting(struct meetings *meetings, struct part *part)
{
    list_remove(&part->in_waiting);
    meetings->stats->waiting_parts--;
}

static void withdraw(struct meetings *meetings, struct part *part)
{
    stop_waiting(meetings, part);
    list_remove(&part->in_meeting);
    ranks_set(&part->meeting->present, part->wire.rank, false);
}

/* True if there were any. The meeting may then be idle, or gone. */
static bool withdraw_abandoned(struct meetings *meetings, struct meeting *meeting,
                               struct link *abandoned)
{
    bool any = false;
    LIST_EACH (struct part, part, &meeting->parts, in_meeting) {
        if (part_is_abandoned(part)) {
            withdraw(meetings, part);
            list_append(abandoned, &part->in_meeting);
            any = true;
        }
    }
    if (any && list_empty(&meeting->parts))
        make_idle(meetings, meeting);
    return any;
}

/* True if the part is a second asking for a result that has been kept. */
static bool fill_from_kept(struct meetings *meetings, struct part *part)
{
    const struct meeting *idle = find(&meetings->idle_by_key, &part->wire, compare_keys);
    if (!part->result || !idle || idle->state != KEPT || !parts_agree(&idle->first, part) ||
        idle->members[part->wire.rank] != part->wire.member)
        return false;
    memcpy(part->result, idle->result->data, part->result_bytes);
    return true;
}

/* A meeting that was left empty still knows who has been there. NULL if out of memory. */
static struct meeting *open_meeting(struct meetings *meetings, const struct part *part)
{
    struct meeting *meeting = malloc(sizeof *meeting);
    if (!meeting)
        return nullptr;
    *meeting = (struct meeting){.first = *part};
    list_init(&meeting->parts);
    struct meeting *idle = find(&meetings->idle_by_key, &part->wire, compare_keys);
    if (idle && idle->state == OPEN && idle->first.wire.size == part->wire.size)
        meeting->seen = idle->seen;
    if (idle)
        forget(meetings, idle);
    if (tsearch(meeting, &meetings->busy_by_key, compare_keys))
        return meeting;
    free(meeting);
    return nullptr;
}

static struct part *find_rank(struct meeting *meeting, unsigned rank)
{
    if (ranks_have(&meeting->present, rank))
        LIST_EACH (struct part, part, &meeting->parts, in_meeting)
            if (part->wire.rank == rank)
                return part;
    return nullptr;
}

/* Takes out the part that the newcomer's rank already has there, if any, and says why in `err`. */
static struct part *displace(struct meetings *meetings, struct meeting *meeting,
                             const struct wire_part *newcomer, gpusum_error *err)
{
    struct part *old = find_rank(meeting, newcomer->rank);
    if (!old)
        return nullptr;
    withdraw(meetings, old);
    if (old->wire.member == newcomer->member)
        error_set(err, GPUSUM_BUSY, "rank %u has sent this part again", newcomer->rank);
    else
        error_set(err, GPUSUM_INVALID, "another process has joined as rank %u", newcomer->rank);
    return old;
}

/* Returns a part that is to be refused with `err`, which may be this one; or NULL. */
static struct part *admit(struct meetings *meetings, struct part *part, struct link *abandoned,
                          gpusum_error *err)
{
    const struct wire_part *wire = &part->wire;
    struct meeting *meeting = find(&meetings->busy_by_key, wire, compare_keys);
    /* Parts that give another size may be left over from an earlier group. */
    if (meeting && meeting->first.wire.size != wire->size &&
        withdraw_abandoned(meetings, meeting, abandoned))
        meeting = find(&meetings->busy_by_key, wire, compare_keys);
    if (!meeting && !(meeting = open_meeting(meetings, part))) {
        error_set(err, GPUSUM_BUSY, "the worker is out of memory");
        return part;
    }
    if (meeting->state == SUMMING) {
        error_set(err, GPUSUM_BUSY, "this chunk is being summed");
        return part;
    }
    const struct wire_part *first = &meeting->first.wire;
    if (wire->size != first->size) {
        error_set(err, GPUSUM_INVALID, "rank %u gives the group %u ranks, but rank %u gives it %u",
                  wire->rank, wire->size, first->rank, first->size);
        return part;
    }
    struct part *displaced = displace(meetings, meeting, wire, err);
    part->meeting = meeting;
    part->deadline = clock_now() + request_wait(wire->wait_ms);
    expect(meetings, part->deadline);
    list_append(&meeting->parts, &part->in_meeting);
    list_append(&meetings->waiting, &part->in_waiting);
    meetings->stats->waiting_parts++;
    ranks_set(&meeting->present, wire->rank, true);
    ranks_set(&meeting->seen, wire->rank, true);
    return displaced;
}

/* A rank that has been there and left has most likely been waiting for the same ranks, so it is
 * named apart. */
static void name_missing(const struct meeting *meeting, gpusum_error *err)
{
    struct ranks unseen = {0}, left = {0};
    for (unsigned rank = 0; rank < meeting->first.wire.size; rank++)
        if (!ranks_have(&meeting->present, rank))
            ranks_set(ranks_have(&meeting->seen, rank) ? &left : &unseen, rank, true);
    error_set(err, GPUSUM_BUSY, "waiting for %s", ranks_text(unseen.count ? &unseen : &left).text);
    if (unseen.count && left.count)
        error_set(err, GPUSUM_BUSY, "%s; %s came and left", err->message, ranks_text(&left).text);
}

/* Takes out all the parts of one meeting whose wait is over, and says why in `err`. */
static void expire_in(struct meetings *meetings, struct meeting *meeting, nanos now,
                      struct link *expired, gpusum_error *err)
{
    if (now == NEVER)
        error_set(err, GPUSUM_DRAINING, "the worker is stopping");
    else
        name_missing(meeting, err);
    LIST_EACH (struct part, part, &meeting->parts, in_meeting) {
        if (part->deadline <= now) {
            withdraw(meetings, part);
            list_append(expired, &part->in_meeting);
        }
    }
    if (list_empty(&meeting->parts))
        make_idle(meetings, meeting);
}

/* The first meeting with a part whose wait is over. If there is none, it sets `due`. */
static struct meeting *find_overdue(struct meetings *meetings, nanos now)
{
    nanos due = NEVER;
    LIST_EACH (struct part, part, &meetings->waiting, in_waiting) {
        if (part->deadline <= now)
            return part->meeting;
        due = MIN(due, part->deadline);
    }
    if (!list_empty(&meetings->idle))
        due = MIN(due, LIST_FIRST(&meetings->idle, struct meeting, link)->forget_at);
    meetings->due = due;
    return nullptr;
}

/* After a part has come. True if the meeting is to be summed. */
static bool close_if_full(struct meetings *meetings, struct meeting *meeting,
                          struct link *abandoned)
{
    if (meeting->present.count < meeting->first.wire.size ||
        withdraw_abandoned(meetings, meeting, abandoned))
        return false;
    meeting->state = SUMMING;
    LIST_EACH (struct part, part, &meeting->parts, in_meeting)
        stop_waiting(meetings, part);
    return true;
}

gpusum_status meetings_open(struct meetings *meetings, struct stats *stats, gpusum_error *err)
{
    *meetings =
        (struct meetings){stats, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .due = NEVER};
    list_init(&meetings->waiting);
    list_init(&meetings->idle);
    stats->group_memory.limit = stats->memory.limit / IDLE_MEMORY_DIVISOR;
    return wake_fd_open(&meetings->wake_fd, err);
}

void meetings_close(struct meetings *meetings)
{
    forget_oldest(meetings, NEVER);
    close_if_open(meetings->wake_fd);
}

struct meeting *meetings_add(struct meetings *meetings, struct part *part, struct link *complete)
{
    static const gpusum_error gone = {GPUSUM_BUSY, .message = "the part was abandoned"};
    gpusum_error err;
    struct link abandoned;
    list_init(&abandoned);
    part->meeting = nullptr;

    pthread_mutex_lock(&meetings->lock);
    bool filled = fill_from_kept(meetings, part);
    struct part *answered = filled ? part : admit(meetings, part, &abandoned, &err);
    struct meeting *meeting = part->meeting;
    bool full = meeting && close_if_full(meetings, meeting, &abandoned);
    if (full)
        list_splice(complete, &meeting->parts);
    pthread_mutex_unlock(&meetings->lock);

    if (answered)
        answered->answer(answered, filled ? nullptr : &err);
    LIST_EACH (struct part, each, &abandoned, in_meeting)
        each->answer(each, &gone);
    return full ? meeting : nullptr;
}

/* Fills in what only a kept meeting has. False if out of memory. */
static bool remember(struct meeting *meeting, struct link *parts, struct shared_bytes *result)
{
    meeting->result = shared_bytes_hold(result);
    meeting->members = malloc(meeting->first.wire.size * sizeof *meeting->members);
    if (!meeting->members)
        return false;
    LIST_EACH (struct part, part, parts, in_meeting) {
        meeting->members[part->wire.rank] = part->wire.member;
        meeting->first = *part;
    }
    meeting->state = KEPT;
    return true;
}

void meetings_end(struct meetings *meetings, struct meeting *meeting, struct link *parts,
                  struct shared_bytes *result)
{
    pthread_mutex_lock(&meetings->lock);
    struct meeting *earlier;
    while ((earlier = find(&meetings->idle_by_key, &meeting->first.wire, compare_with_earlier)))
        forget(meetings, earlier);
    size_t bytes = LIST_FIRST(parts, struct part, in_meeting)->result_bytes;
    if (result && bytes < meetings->stats->group_memory.limit && remember(meeting, parts, result)) {
        make_idle(meetings, meeting);
    } else {
        tdelete(meeting, &meetings->busy_by_key, compare_keys);
        free_meeting(meeting);
    }
    pthread_mutex_unlock(&meetings->lock);
}

nanos meetings_expire(struct meetings *meetings, nanos now)
{
    eventfd_read(meetings->wake_fd, &(eventfd_t){0});
    for (;;) {
        struct link expired;
        list_init(&expired);
        gpusum_error err;
        pthread_mutex_lock(&meetings->lock);
        if (now != NEVER)
            forget_oldest(meetings, now);
        struct meeting *meeting = find_overdue(meetings, now);
        if (meeting)
            expire_in(meetings, meeting, now, &expired, &err);
        nanos due = meetings->due;
        pthread_mutex_unlock(&meetings->lock);
        if (list_empty(&expired))
            return due;
        LIST_EACH (struct part, part, &expired, in_meeting)
            part->answer(part, &err);
    }
}
