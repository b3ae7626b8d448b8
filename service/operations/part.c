/* The part operation. Once every rank has sent its part of a chunk, that is an ordinary sum whose
 * operands are in rank order, and whose result goes to them all. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/units.h"
#include "service/operations/arrays.h"
#include "service/operations/work.h"

struct part_request {
    struct part part;
    struct request_arrays arrays;
    struct array items[2]; /* the operand and the result */
    struct block *blocks[2];
};

struct group_sum {
    struct work work;
    struct meeting *meeting;
    struct link parts;
    struct shared_bytes *common; /* one result for all the ranks on sockets; or NULL */
    struct array arrays[];       /* the operands, and then the results */
};

static struct part_request *request_of(struct part *part)
{
    return CONTAINER_OF(part, struct part_request, part);
}

static void answer(struct part *part, const gpusum_error *failure)
{
    arrays_answer(&request_of(part)->arrays, failure);
    free(request_of(part));
}

static bool takes_common_result(struct part *part)
{
    return part->request->ops->may_lose_replies && !request_of(part)->blocks[1];
}

/* `common` is NULL after a failure. */
static void end(struct operations *operations, struct meeting *meeting, struct link *parts,
                struct shared_bytes *common, const gpusum_error *failure)
{
    meetings_end(&operations->meetings, meeting, parts, common);
    LIST_EACH (struct part, part, parts, in_meeting) {
        if (!common || !takes_common_result(part)) {
            answer(part, failure);
            continue;
        }
        arrays_answer_with(&request_of(part)->arrays,
                           (struct reply){.body = common->data, part->result_bytes, common});
        free(request_of(part));
    }
}

/* A rank that has given up may have written to its blocks while they were in use, and the result
 * would then be wrong for all. */
static gpusum_status check_undisturbed(struct link *parts, gpusum_error *err)
{
    LIST_EACH (struct part, part, parts, in_meeting) {
        struct block *const *blocks = request_of(part)->blocks;
        if ((blocks[0] || blocks[1]) && part_is_abandoned(part))
            return FAIL(err, GPUSUM_INVALID, "rank %u left during the sum", part->wire.rank);
    }
    return GPUSUM_OK;
}

static void finish_sum(struct work *work, const gpusum_error *failure)
{
    struct group_sum *sum = CONTAINER_OF(work, struct group_sum, work);
    gpusum_error err;
    if (!failure && check_undisturbed(&sum->parts, &err))
        failure = &err;
    work->operations->stats->group_sums += !failure;
    end(work->operations, sum->meeting, &sum->parts, failure ? nullptr : sum->common, failure);
    if (failure && failure->status == GPUSUM_DEVICE)
        return;
    shared_bytes_release(sum->common);
    free(sum);
}

struct description {
    char text[160];
};

/* The chunk's length is of interest only if all else is the same. */
static struct description describe(const struct part *part, bool with_chunk)
{
    static const char *const overflows[] = {"", ", wrapping", ", saturating"};
    const struct sum_spec *spec = &part->spec;
    bool widens = spec->out_type != spec->type;
    struct description description;
    int length = snprintf(description.text, sizeof description.text, "a %s of %" PRIu64 " %s%s%s%s",
                          spec->mean ? "mean" : "sum", part->wire.length, type_name(spec->type),
                          widens ? " into " : "", widens ? type_name(spec->out_type) : "",
                          overflows[spec->overflow]);
    if (with_chunk)
        snprintf(description.text + length, sizeof description.text - length,
                 " in a chunk of %" PRIu64, part->count);
    return description;
}

/* What most ranks ask for, if more than half agree. This is Boyer and Moore's vote. */
static const struct part *find_majority(struct link *parts)
{
    const struct part *leader = nullptr;
    unsigned lead = 0;
    LIST_EACH (struct part, part, parts, in_meeting) {
        if (!lead)
            leader = part;
        lead += parts_agree(part, leader) ? 1 : -1;
    }
    return leader;
}

static gpusum_status check_agreement(struct link *parts, gpusum_error *err)
{
    const struct part *usual = find_majority(parts);
    LIST_EACH (struct part, part, parts, in_meeting) {
        if (parts_agree(part, usual))
            continue;
        bool with_chunk = !strcmp(describe(part, false).text, describe(usual, false).text);
        return FAIL(err, GPUSUM_INVALID, "rank %u asks for %s, but rank %u for %s", part->wire.rank,
                    describe(part, with_chunk).text, usual->wire.rank,
                    describe(usual, with_chunk).text);
    }
    return GPUSUM_OK;
}

/* Takes over the parts, unless it is out of memory. */
static bool start_sum(struct operations *operations, struct meeting *meeting, struct link *parts)
{
    struct part *any = LIST_FIRST(parts, struct part, in_meeting);
    unsigned size = any->wire.size;
    struct group_sum *sum = malloc(sizeof *sum + 2 * (size_t)size * sizeof(struct array));
    if (!sum)
        return false;
    struct array *results = &sum->arrays[size];
    unsigned result_count = 0;
    struct client *client = nullptr;
    LIST_EACH (struct part, part, parts, in_meeting) {
        sum->arrays[part->wire.rank] = request_of(part)->items[0];
        if (!takes_common_result(part))
            results[result_count++] = request_of(part)->items[1];
        if (part->wire.rank == 0) /* so that the whole group takes one turn on the devices */
            client = part->request->client;
    }
    sum->common = nullptr;
    if (result_count < size) {
        if (!(sum->common = shared_bytes_new(any->result_bytes))) {
            free(sum);
            return false;
        }
        results[result_count++] =
            (struct array){sum->common->data, any->spec.out_type, IN_ORDINARY_MEMORY};
    }
    struct task task = {any->spec,  any->count,  sum->arrays,
                        results[0], &results[1], .copy_count = result_count - 1};
    task.spec.operands = size;
    sum->work = (struct work){task, operations, .done = finish_sum};
    sum->meeting = meeting;
    list_init(&sum->parts);
    list_splice(&sum->parts, parts);
    work_start(&sum->work, &client->tasks);
    return true;
}

static void meet(struct operations *operations, struct part *part)
{
    static const gpusum_error no_memory = {GPUSUM_BUSY, .message = "the worker is out of memory"};
    struct link parts;
    list_init(&parts);
    struct meeting *meeting = meetings_add(&operations->meetings, part, &parts);
    gpusum_error err;
    if (meeting && check_agreement(&parts, &err))
        end(operations, meeting, &parts, nullptr, &err);
    else if (meeting && !start_sum(operations, meeting, &parts))
        end(operations, meeting, &parts, nullptr, &no_memory);
}

gpusum_status serve_part(struct operations *operations, struct request *request,
                         const struct wire_request *wire, gpusum_error *err)
{
    size_t limit = operations->stats->memory.limit;
    if (request->cost * wire->part->size > limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "%u parts of %zu bytes take more than all of limits.memory, %s",
                    wire->part->size, request->cost, size_format(limit).text);
    struct part_request *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    self->arrays =
        (struct request_arrays){operations, request, self->items, .blocks = self->blocks};
    if (arrays_find(&self->arrays, wire, err)) {
        free(self);
        return err->status;
    }
    char *result = self->items[1].memory == IN_GPU_MEMORY ? nullptr : self->items[1].data;
    self->part = (struct part){*wire->part,     wire->count, wire->spec,
                               request,         result,      self->arrays.result_bytes,
                               .answer = answer};
    meet(operations, &self->part);
    return GPUSUM_OK;
}
