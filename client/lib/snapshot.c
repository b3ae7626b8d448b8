#include "client/lib/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/pages.h"
#include "common/random.h"

constexpr nanos SHORTEST_WAIT = 20 * MILLISECOND;

/* How often a pull starts over because the worker has let go of its snapshot. */
enum { MOST_TRIES = 16 };

struct snapshot {
    gpusum_snapshot shown;
    struct total total; /* with the table of this pull */
    struct sum_spec spec;
    struct wire_facts facts;
    pid_t owner;
    bool held; /* by the worker */

    char *bytes; /* the data unless it is deferred, the encoded layout, and the names */
    struct layout layout;
};

static struct snapshot *self_of(gpusum_snapshot *shown)
{
    return CONTAINER_OF(shown, struct snapshot, shown);
}

/* Has the worker take a snapshot, unless it holds this one already. */
static gpusum_status ask_for(const struct snapshot *self, uint64_t pushes, nanos deadline,
                             struct wire_facts *facts, gpusum_error *err)
{
    struct total_request request = {.table = self->total.target.table};
    request.table.pushes = pushes;
    gpusum_status status;
    do {
        /* Never 0, since the same wait serves for its turn, which the deadline does not bound. */
        nanos left = MAX(deadline - clock_now(), SHORTEST_WAIT);
        request.table.wait_ms = (uint32_t)MIN(request.table.wait_ms, left / MILLISECOND);
        status = total_ask(self->total.dispatcher, WIRE_PULL, &self->spec, &request, err);
    } while (status == GPUSUM_WAITING && clock_now() < deadline);
    *facts = request.facts;
    if (status == GPUSUM_WAITING)
        return FAIL(err, GPUSUM_TIMEOUT, "the deadline has passed: %s", err->message);
    return status;
}

static gpusum_status read_once(const struct snapshot *self, uint64_t offset,
                               const struct job_array *to, size_t bytes, gpusum_error *err)
{
    struct total_request request = {.table = self->total.target.table};
    request.table.offset = offset;
    request.table.pushes = self->facts.pushes;
    struct job *job = job_new_blank(0, nullptr);
    if (!job)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    job->total = &request;
    job_set_step(job, WIRE_READ, to, GPUSUM_U8, bytes);
    return dispatcher_finish(self->total.dispatcher, self->total.target.blocks, job, err);
}

/* If the worker has let go of the snapshot, this has it take another, which has the same bytes if
 * it is of the same pushes. GPUSUM_EXPIRED means that the total has grown since. */
static gpusum_status read_bytes(const struct snapshot *self, uint64_t offset,
                                const struct job_array *to, size_t bytes, gpusum_error *err)
{
    gpusum_status status = read_once(self, offset, to, bytes, err);
    for (int tries = 1; status == GPUSUM_EXPIRED && tries < MOST_TRIES; tries++) {
        struct wire_facts facts;
        if (ask_for(self, 0, NEVER, &facts, err))
            return err->status;
        if (facts.pushes != self->facts.pushes)
            return FAIL(err, GPUSUM_EXPIRED, "it has since grown");
        status = read_once(self, offset, to, bytes, err);
    }
    return status;
}

static gpusum_status explain(const struct snapshot *self, gpusum_status status, gpusum_error *err)
{
    if (status != GPUSUM_EXPIRED)
        return status;
    return FAIL(err, GPUSUM_LOST,
                "total '%s': the worker has let go of the snapshot, after a restart or a long "
                "pause, and the total has since grown; pull it again",
                self->total.target.table.name);
}

/* The worker would let go of it in the end anyway, so a failure is of no account. */
static void let_go(struct snapshot *self)
{
    struct total_request request = {.table = self->total.target.table};
    gpusum_error unwanted;
    if (self->held && self->owner == getpid())
        total_ask(self->total.dispatcher, WIRE_END, nullptr, &request, &unwanted);
    self->held = false;
}

static gpusum_status read_names(struct snapshot *self, const char *names, gpusum_error *err)
{
    const char *end = names + self->facts.names_size;
    if (names < end && end[-1])
        return FAIL(err, GPUSUM_PROTOCOL, "the last name has no end");
    size_t count = 0;
    for (const char *at = names; at < end; at += strlen(at) + 1)
        count++;
    const char **list = calloc(count + 1, sizeof *list);
    if (!list)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    self->shown.contributors = list;
    self->shown.contributor_count = count;
    for (const char *at = names; at < end; at += strlen(at) + 1)
        *list++ = at;
    return GPUSUM_OK;
}

/* `data` is NULL if it is deferred. */
static gpusum_status describe(struct snapshot *self, char *data, const char *encoded,
                              gpusum_error *err)
{
    struct layout *layout = &self->layout;
    const struct wire_facts *facts = &self->facts;
    gpusum_status status = layout_decode(layout, encoded, facts->layout_size, err);
    if (!status && layout->bytes != facts->data_size)
        status = FAIL(err, GPUSUM_PROTOCOL, "its layout is not of its data's size");
    self->shown = (gpusum_snapshot){facts->pushes, facts->weight,    .tensors = layout->tensors,
                                    layout->count, layout->metadata, layout->bytes};
    if (!status)
        status = read_names(self, encoded + facts->layout_size, err);
    if (status && status != GPUSUM_SYSTEM)
        return FAIL(err, GPUSUM_PROTOCOL, "bad snapshot: %s", err->message);
    for (size_t i = 0; data && i < layout->count; i++)
        layout->tensors[i].data = data + layout->tensors[i].offset;
    return status;
}

static gpusum_status fetch(struct snapshot *self, bool deferred, gpusum_error *err)
{
    const struct wire_facts *facts = &self->facts;
    if ((facts->data_size | facts->layout_size | facts->names_size) >> 48)
        return FAIL(err, GPUSUM_PROTOCOL, "bad snapshot: it is larger than any memory");
    size_t data_size = deferred ? 0 : facts->data_size;
    size_t size = data_size + facts->layout_size + facts->names_size;
    free(self->bytes);
    if (!(self->bytes = pages_allocate(size)))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory for a snapshot of %zu bytes", size);
    if (read_bytes(self, facts->data_size - data_size, &(struct job_array){.data = self->bytes},
                   size, err))
        return err->status;
    return describe(self, deferred ? nullptr : self->bytes, self->bytes + data_size, err);
}

static gpusum_status check_request(const gpusum_pull *how, gpusum_error *err)
{
    if (how->reserved[0] || how->reserved[1])
        return FAIL(err, GPUSUM_INVALID, "the reserved fields are not zero");
    if (how->out_type && !type_valid(how->out_type))
        return FAIL(err, GPUSUM_INVALID, "unknown result type %u", how->out_type);
    if (!(how->deadline >= 0))
        return FAIL(err, GPUSUM_INVALID, "the deadline must be a positive number of seconds");
    return GPUSUM_OK;
}

static gpusum_status take(struct snapshot *self, const gpusum_pull *how, gpusum_error *err)
{
    bool limited = how->deadline > 0 && how->deadline < seconds(NEVER / 2);
    nanos deadline = limited ? clock_now() + (nanos)(how->deadline * SECOND) : NEVER;
    gpusum_status status = random_id(&self->total.target.table.sender, err);
    for (int tries = 0; !status || (status == GPUSUM_EXPIRED && tries < MOST_TRIES); tries++) {
        if ((status = ask_for(self, how->wait, deadline, &self->facts, err)))
            return status;
        status = fetch(self, how->deferred, err);
        self->held = status != GPUSUM_TIMEOUT; /* or letting go would take as long again */
        if (!status)
            return GPUSUM_OK;
    }
    return explain(self, status, err);
}

gpusum_status snapshot_take(gpusum_snapshot **taken, const struct total *total,
                            const gpusum_pull *how, gpusum_error *err)
{
    if (check_request(how, err))
        return GPUSUM_INVALID;
    struct snapshot *self = malloc(sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *self = (struct snapshot){
        .total = *total, .spec = {.out_type = how->out_type, .mean = how->mean}, .owner = getpid()};
    if (take(self, how, err)) {
        snapshot_free(&self->shown);
        return err->status;
    }
    if (!how->deferred)
        let_go(self);
    *taken = &self->shown;
    return GPUSUM_OK;
}

gpusum_status snapshot_read(gpusum_snapshot *snapshot, uint64_t offset, void *to, size_t bytes,
                            const gpusum_gpu *gpu, gpusum_error *err)
{
    const struct snapshot *self = self_of(snapshot);
    if (!self->held)
        return FAIL(err, GPUSUM_INVALID,
                    "the snapshot is not deferred: its tensors have their data");
    if (self->owner != getpid())
        return FAIL(err, GPUSUM_INVALID, "a client does not cross fork(); connect anew");
    if (offset > snapshot->size || bytes > snapshot->size - offset)
        return FAIL(err, GPUSUM_INVALID,
                    "%zu bytes at offset %" PRIu64 " run past the end of the snapshot's %" PRIu64,
                    bytes, offset, snapshot->size);
    struct blocks *blocks = self->total.target.blocks;
    struct job_array array = {.data = to};
    if (bytes && job_array_find(&array, to, bytes, gpu, blocks, err))
        return err->status;
    gpusum_status status = read_bytes(self, offset, &array, bytes, err);
    job_array_release(&array);
    return explain(self, status, err);
}

void snapshot_free(gpusum_snapshot *snapshot)
{
    struct snapshot *self = self_of(snapshot);
    let_go(self);
    layout_free(&self->layout);
    free((void *)snapshot->contributors);
    free(self->bytes);
    free(self);
}
