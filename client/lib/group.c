#include "client/lib/group.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/schedule/dispatcher.h"
#include "client/lib/scratch.h"
#include "common/random.h"
#include "protocol/names.h"

/* How an array is cut, in bytes of the result. Every rank must cut alike, so this depends on no
 * option. */
struct cuts {
    size_t part;
    size_t chunk;  /* the parts of all ranks together, which a worker must hold at once */
    size_t stripe; /* for each worker in one step; it keeps that much in case a reply is lost */
};

/* A part of this size stays in the caches on its way through a channel. */
static const struct cuts usual = {256 * KIB, 16 * MIB, 64 * MIB};

/* For ranks that copy nothing. A part still fits a channel, in case a rank must copy after all. */
static const struct cuts in_blocks = {2 * MIB, 64 * MIB, GIB};

/* For ranks whose arrays are all in GPU blocks, where a part's round trip takes longer than its
 * sum. A rank whose lane is on the socket can still send such a part in a frame. */
static const struct cuts on_gpu = {32 * MIB, 256 * MIB, GIB};

/* Two lanes can have this many parts in flight. */
enum { FEW_PARTS = 4 };

/* What a rank votes. The sum of the votes tells whether all ranks have voted alike. */
#define VOTE_IN_BLOCKS 0
#define VOTE_COPIES 1
#define VOTE_ON_GPU ((uint64_t)1 << 32)

/* From this size, large parts are worth the step that it takes to agree on them. */
constexpr size_t VOTE_FROM = 8 * MIB;

/* One worker, and the stripe of the current step that goes to it. */
struct destination {
    struct settings settings;
    struct dispatcher dispatcher;
    struct parts parts;
    struct job *job;
};

struct group {
    struct blocks *blocks;
    struct parts parts;   /* of the next step, at the array's start */
    size_t step_length;   /* in elements */
    gpusum_error failure; /* after one, the ranks are no longer in step */
    pthread_cond_t stripe_done;
    unsigned count;
    struct destination destinations[]; /* in the order of their endpoints' names */
};

/* The same on every rank. Small arrays take the workers in turn. */
static struct destination *destination_of(struct group *group, unsigned stripe)
{
    const struct wire_part *next = &group->parts.first;
    return &group->destinations[(next->group + next->step + stripe) % group->count];
}

/* `first` is where the job starts in the whole array. */
static gpusum_status outcome_of(const struct job *job, uint64_t first, gpusum_error *err)
{
    gpusum_status status = job_outcome(job, err);
    return status == GPUSUM_RANGE ? sum_range_error(&job->spec, first + err->element, err) : status;
}

static gpusum_status run_one_step(struct group *group, struct job *job, gpusum_error *err)
{
    dispatcher_run(&destination_of(group, 0)->dispatcher, job);
    group->parts.first.step++;
    return outcome_of(job, 0, err);
}

/* A step that sums just the one element `*value`, in place. */
static gpusum_status run_element(struct group *group, gpusum_job request, uint64_t *value,
                                 gpusum_error *err)
{
    uint64_t operand = *value;
    request.a = &operand;
    request.out = value;
    request.count = 1;
    request.gpu = nullptr;
    struct job *job;
    if (job_new_share(&job, &request, &group->parts, group->blocks, err))
        return err->status;
    gpusum_status status = run_one_step(group, job, err);
    job_free(job);
    return status;
}

static void cut_by(struct group *group, const struct job *whole, const struct cuts *cuts)
{
    size_t size = type_size(whole->spec.out_type);
    group->parts.length = MIN(cuts->part, cuts->chunk / group->parts.first.size / KIB * KIB) / size;
    group->step_length = group->count * (cuts->stripe / size);
}

static uint64_t own_vote(const struct group *group, const struct job *whole)
{
    if (whole->framing.bytes || type_size(whole->spec.out_type) != type_size(whole->spec.type))
        return VOTE_COPIES;
    bool lent = blocks_is_on_loan(group->blocks, whole->arrays[0].block) &&
                blocks_is_on_loan(group->blocks, job_out(whole)->block);
    return lent ? VOTE_ON_GPU : VOTE_IN_BLOCKS;
}

static gpusum_status vote_on_parts(struct group *group, const struct job *whole, gpusum_error *err)
{
    uint64_t votes = own_vote(group, whole);
    if (run_element(group, (gpusum_job){.type = GPUSUM_U64}, &votes, err))
        return err->status;
    if (votes == VOTE_IN_BLOCKS)
        cut_by(group, whole, &in_blocks);
    else if (votes == VOTE_ON_GPU * group->parts.first.size)
        cut_by(group, whole, &on_gpu);
    return GPUSUM_OK;
}

static gpusum_status start_stripe(struct group *group, struct destination *to,
                                  const struct job *whole, gpusum_job stripe, size_t first,
                                  gpusum_error *err)
{
    to->parts = group->parts;
    to->parts.first.offset = first;
    stripe.a = whole->arrays[0].data + first * type_size(whole->spec.type);
    stripe.out = job_out(whole)->data + first * type_size(whole->spec.out_type);
    stripe.gpu = stripe.gpu ? &(gpusum_gpu){.ready = true} : nullptr;
    if (job_new_share(&to->job, &stripe, &to->parts, group->blocks, err))
        return err->status;
    to->job->caller = &group->stripe_done;
    scheduler_post(&to->dispatcher.scheduler, to->job, false);
    return GPUSUM_OK;
}

/* Shares out the elements from `first` to `end` among the workers, in whole parts. */
static gpusum_status run_stripes(struct group *group, const struct job *whole, gpusum_job request,
                                 size_t first, size_t end, gpusum_error *err)
{
    size_t length = roundup(howmany(end - first, group->count), group->parts.length);
    gpusum_status status = GPUSUM_OK;
    unsigned started = 0;
    for (; !status && first < end; first += length) {
        request.count = MIN(length, end - first);
        status = start_stripe(group, destination_of(group, started), whole, request, first, err);
        started += !status;
    }
    for (unsigned i = 0; i < started; i++) {
        struct destination *to = destination_of(group, i);
        scheduler_await(&to->dispatcher.scheduler, to->job);
        if (!status)
            status = outcome_of(to->job, to->parts.first.offset, err);
        job_free(to->job);
    }
    group->parts.first.step++;
    return status;
}

struct all_reduce {
    struct group *group;
    const gpusum_job *request;
};

/* An array of a few parts is run as `whole`, on one worker. Any other opens with a step of one
 * element, which waits for every rank and shows whether they agree, before the workers are sent
 * anything more. */
static gpusum_status run_steps(void *context, struct job *whole, gpusum_error *err)
{
    const struct all_reduce *call = context;
    struct group *group = call->group;
    const gpusum_job *request = call->request;
    size_t size = type_size(whole->spec.out_type), count = whole->count;
    cut_by(group, whole, &usual);
    group->parts.first.length = count;
    if (count && count <= FEW_PARTS * group->parts.length)
        return run_one_step(group, whole, err);

    gpusum_status status = run_element(group, *request, &(uint64_t){0}, err);
    if (!status && count * size >= VOTE_FROM)
        status = vote_on_parts(group, whole, err);
    for (size_t first = 0; !status && first < count; first += group->step_length)
        status =
            run_stripes(group, whole, *request, first, MIN(first + group->step_length, count), err);
    return status;
}

static gpusum_status copy_alone(const struct job *whole, gpusum_error *err)
{
    if (whole->spec.out_type != whole->spec.type)
        return FAIL(err, GPUSUM_INVALID, "a group of one rank cannot change the type");
    const struct job_array *from = whole->arrays, *to = job_out(whole);
    size_t bytes = whole->count * type_size(whole->spec.type);
    if (to->data == from->data)
        return GPUSUM_OK;
    if (job_is_on_gpu(whole))
        return gpu_copy(to->gpu ? to->gpu : from->gpu, to->data, from->data, bytes, err);
    memcpy(to->data, from->data, bytes);
    return GPUSUM_OK;
}

gpusum_status group_all_reduce(struct group *group, const gpusum_job *request, gpusum_error *err)
{
    const struct wire_part *self = &group->parts.first;
    if (group->failure.status)
        return FAIL(err, GPUSUM_INVALID, "the group must be joined anew, after this failure: %s",
                    group->failure.message);
    struct job *whole; /* which checks the request, and keeps its blocks in use */
    if (job_new_share(&whole, request, &group->parts, group->blocks, err))
        return err->status;
    if (self->size == 1) {
        copy_alone(whole, err);
        job_free(whole);
    } else if (scratch_run(group->blocks, whole, run_steps, &(struct all_reduce){group, request},
                           err)) {
        error_set(&group->failure, err->status, "group %s: %s", self->name, err->message);
        group->failure.element = err->element;
        *err = group->failure;
    }
    return err->status;
}

/* Ranks often share a host, so they share out its lanes: about two for each core in shared memory,
 * where a lane mostly waits for the other ranks. */
static gpusum_status open_destinations(struct group *group, const struct settings *settings,
                                       gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    while (!status && group->count < settings->endpoints.count) {
        struct destination *to = &group->destinations[group->count];
        to->settings = settings_for_one(settings, group->count++);
        unsigned lanes = to->settings.lanes;
        to->settings.lanes = MIN(lanes, MAX(lanes * 8 / 3 / group->parts.first.size, 2));
        to->settings.crowd = group->parts.first.size;
        to->settings.place_in_crowd = group->parts.first.rank;
        status = dispatcher_open(&to->dispatcher, &to->settings, group->blocks, nullptr, err);
    }
    return status;
}

/* The sum of the members' random numbers is the group's. So from then on no part of an earlier
 * group of this name, or of a process that had a rank before, can meet one of ours. */
static gpusum_status agree_on_number(struct group *group, gpusum_error *err)
{
    struct wire_part *self = &group->parts.first;
    uint64_t number = 0;
    gpusum_job request = {.type = GPUSUM_U64,
                          .count = 1,
                          .a = &self->member,
                          .out = &number,
                          .overflow = GPUSUM_OVERFLOW_WRAP};
    if (random_fill(&self->member, sizeof self->member, err) ||
        group_all_reduce(group, &request, err))
        return err->status;
    self->group = number;
    return GPUSUM_OK;
}

gpusum_status group_join(struct group **joined, const struct settings *settings,
                         struct blocks *blocks, const char *name, unsigned rank, unsigned size,
                         gpusum_error *err)
{
    struct wire_part self = {.rank = MIN(rank, UINT16_MAX), .size = MIN(size, UINT16_MAX)};
    memcpy(self.name, name, strnlen(name, sizeof self.name));
    if (wire_check_part(&self, err))
        return GPUSUM_INVALID;
    struct group *group =
        calloc(1, sizeof *group + settings->endpoints.count * sizeof *group->destinations);
    if (!group)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    group->blocks = blocks;
    group->stripe_done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    group->parts.first = self;
    if (size > 1 && (open_destinations(group, settings, err) || agree_on_number(group, err))) {
        group_leave(group);
        return err->status;
    }
    *joined = group;
    return GPUSUM_OK;
}

void group_leave(struct group *group)
{
    for (unsigned i = 0; group && i < group->count; i++) {
        struct destination *to = &group->destinations[i];
        dispatcher_close(&to->dispatcher);
        settings_free(&to->settings);
    }
    free(group);
}
