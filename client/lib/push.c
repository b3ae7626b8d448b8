#include "client/lib/push.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "protocol/channel.h"

/* The most bytes in a single request. One on a socket is lost whole with its connection. */
constexpr size_t WHOLE_ON_SOCKET = 256 * KIB;
constexpr size_t WHOLE_IN_BLOCK = 64 * MIB;

/* A worker that lets go of a push this often will never take it. */
enum { MOST_STARTS = 16 };

static gpusum_status check_request(const gpusum_push *request, struct wire_total *table,
                                   gpusum_error *err)
{
    if (request->reserved[0])
        return FAIL(err, GPUSUM_INVALID, "the reserved fields are not zero");
    if (!request->tensors)
        return FAIL(err, GPUSUM_INVALID, "the tensors are NULL");
    table->weight = request->weight ? *request->weight : 1;
    if (!isfinite(table->weight))
        return FAIL(err, GPUSUM_INVALID, "the weight is not a finite number");
    return request->who ? wire_set_name(table->who, request->who, "a contributor", err) : GPUSUM_OK;
}

/* Tensors that are not used as one array are copied one by one, each from where it is. */
static gpusum_status find_gpus(struct push *push, const gpusum_gpu *caller, struct blocks *blocks,
                               gpusum_error *err)
{
    const struct layout *layout = &push->layout;
    if (caller && !(push->gpus = calloc(MAX(layout->count, 1), sizeof(struct gpu *))))
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    for (size_t i = 0; (caller || blocks->any) && i < layout->count; i++) {
        const gpusum_tensor *tensor = &layout->tensors[i];
        struct job_array array = {0};
        if (tensor->bytes &&
            job_array_find(&array, tensor->data, tensor->bytes, caller, blocks, err))
            return err->status;
        job_array_release(&array);
        if (caller)
            push->gpus[i] = array.gpu;
    }
    return GPUSUM_OK;
}

/* For tensors that lie end to end, and whose stream has been waited for. They may be neighbours
 * only by chance, in several blocks or in several allocations on a GPU, and are then left apart. */
static void take_as_one_array(struct push *push, const char *start, bool may_be_on_gpu,
                              struct blocks *blocks)
{
    const gpusum_gpu *caller = may_be_on_gpu ? &(gpusum_gpu){.ready = true} : nullptr;
    struct job_array whole;
    gpusum_error unwanted;
    if (!job_array_find(&whole, start, push->layout.bytes, caller, blocks, &unwanted) &&
        (whole.block || !may_be_on_gpu))
        push->data = whole;
}

static gpusum_status take_data(struct push *push, const gpusum_push *request, struct blocks *blocks,
                               gpusum_error *err)
{
    const struct layout *layout = &push->layout;
    char *start = request->tensors[layout->order[layout_place_of(layout, 0)]].data;
    bool end_to_end = true;
    for (size_t i = 0; i < layout->count; i++) {
        gpusum_tensor *tensor = &layout->tensors[i];
        tensor->data = request->tensors[i].data;
        if (tensor->bytes && !tensor->data)
            return FAIL(err, GPUSUM_INVALID, "the data of tensor %zu is NULL", i);
        end_to_end &=
            !tensor->bytes || (uintptr_t)tensor->data == (uintptr_t)start + tensor->offset;
    }
    if (!layout->bytes)
        return GPUSUM_OK;
    if (layout->count == 1)
        return job_array_find(&push->data, start, layout->bytes, request->gpu, blocks, err);
    if (find_gpus(push, request->gpu, blocks, err))
        return err->status;
    if (end_to_end)
        take_as_one_array(push, start, request->gpu, blocks);
    return GPUSUM_OK;
}

static void begin(struct job *job)
{
    const struct layout *layout = &job_push(job)->layout;
    job_set_step(job, WIRE_BEGIN, &(struct job_array){.data = layout->encoded}, GPUSUM_U8,
                 layout->encoded_size);
}

static void send_whole(struct job *job)
{
    const struct push *push = job_push(job);
    const gpusum_tensor *array = push->layout.tensors;
    job_set_step(job, WIRE_PUSH, &push->data, array->type, layout_scalars(array));
}

static void choose_first_step(struct job *job)
{
    struct push *push = job_push(job);
    const gpusum_tensor *array = push->layout.tensors;
    if (!push->data.data || array->name || array->form || array->rank > WIRE_PUSH_RANK ||
        push->layout.metadata ||
        array->bytes > (block_is_shared(push->data.block) ? WHOLE_IN_BLOCK : CHANNEL_ROOM)) {
        begin(job);
        return;
    }
    push->request.table.rank = array->rank;
    memcpy(push->request.table.shape, array->shape, array->rank * sizeof *array->shape);
    send_whole(job);
}

gpusum_status push_new(struct job **made, const struct push_target *target,
                       const gpusum_push *request, gpusum_error *err)
{
    void *room;
    struct job *job = job_new_blank(sizeof(struct push), &room);
    if (!job)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    struct push *push = room;
    *push = (struct push){{target->table, .is_push = true},
                          target->senders,
                          .read = request->read,
                          .context = request->context};
    job->total = &push->request;
    job->tag = request->tag;
    if (check_request(request, &push->request.table, err) ||
        layout_make(&push->layout, request->tensors, request->tensor_count, request->metadata,
                    err) ||
        layout_check_size(push->layout.encoded_size, err) ||
        (!push->read && take_data(push, request, target->blocks, err))) {
        job_free(job);
        return err->status;
    }
    choose_first_step(job);
    *made = job;
    return GPUSUM_OK;
}

struct gpu *push_main_gpu(const struct push *push)
{
    const struct layout *layout = &push->layout;
    if (push->data.gpu)
        return push->data.gpu;
    struct gpu *first = nullptr;
    size_t bytes = 0;
    for (size_t i = 0; push->gpus && i < layout->count; i++) {
        first = first ? first : push->gpus[i];
        bytes += first && push->gpus[i] == first ? layout->tensors[i].bytes : 0;
    }
    return bytes > layout->bytes / 2 ? first : nullptr;
}

void push_move(struct job *job, struct job_array copy)
{
    struct push *push = job_push(job);
    job_array_release(&push->data);
    push->data = copy;
    choose_first_step(job);
}

gpusum_status push_prepare(const struct job *job, size_t framed, bool shares_memory,
                           gpusum_error *err)
{
    struct push *push = job_push(job);
    if (job->operation == WIRE_PUSH && framed > (shares_memory ? CHANNEL_ROOM : WHOLE_ON_SOCKET))
        return FAIL(err, GPUSUM_EXPIRED, "the array is too large for one request");
    if (push->sender)
        return GPUSUM_OK;
    if (senders_take(push->senders, &push->sender, err))
        return GPUSUM_SYSTEM;
    push->request.table.sender = push->sender->id;
    push->request.table.sequence = push->sender->sequence;
    return GPUSUM_OK;
}

/* A reader fails only with GPUSUM_INVALID or GPUSUM_SYSTEM. Lanes would retry after some others. */
static gpusum_status call_reader(const struct push *push, size_t tensor, uint64_t offset, char *to,
                                 size_t bytes, gpusum_error *err)
{
    error_set(err, GPUSUM_SYSTEM, "the reader failed");
    gpusum_status status = push->read(push->context, tensor, offset, to, bytes, err);
    if (!status)
        return GPUSUM_OK;
    return FAIL(err, status == GPUSUM_INVALID ? status : GPUSUM_SYSTEM, "%.*s",
                (int)sizeof err->message, err->message);
}

static gpusum_status read_part(const struct push *push, size_t tensor, uint64_t offset, char *to,
                               size_t bytes, gpusum_error *err)
{
    if (push->read)
        return call_reader(push, tensor, offset, to, bytes, err);
    const char *from = (const char *)push->layout.tensors[tensor].data + offset;
    if (push->gpus && push->gpus[tensor])
        return gpu_copy(push->gpus[tensor], to, from, bytes, err);
    memcpy(to, from, bytes);
    return GPUSUM_OK;
}

gpusum_status push_gather(const struct push *push, uint64_t offset, char *to, size_t bytes,
                          gpusum_error *err)
{
    const struct layout *layout = &push->layout;
    for (size_t place = layout_place_of(layout, offset); bytes; place++) {
        const gpusum_tensor *tensor = &layout->tensors[layout->order[place]];
        uint64_t at = offset - tensor->offset;
        size_t some = MIN(bytes, tensor->bytes - at);
        if (some && read_part(push, layout->order[place], at, to, some, err))
            return err->status;
        to += some;
        offset += some;
        bytes -= some;
    }
    return GPUSUM_OK;
}

static bool take_next_step(struct job *job, enum wire_operation operation)
{
    const struct push *push = job_push(job);
    if (operation == WIRE_PUSH)
        send_whole(job);
    else if (operation == WIRE_BEGIN)
        begin(job);
    else if (operation == WIRE_WRITE && push->layout.bytes)
        job_set_step(job, WIRE_WRITE, &push->data, GPUSUM_U8, push->layout.bytes);
    else
        job_set_step(job, WIRE_COMMIT, nullptr, 0, 1);
    return true;
}

/* A worker's refusal of what the push holds settles it, whatever became of earlier attempts. */
static bool is_in_doubt(const struct job *job)
{
    bool refused = job->status == GPUSUM_INVALID || job->status == GPUSUM_RANGE ||
                   job->status == GPUSUM_DUPLICATE || job->status == GPUSUM_LOST;
    return job->status && job->total->attempts && !(refused && job->operation != WIRE_WRITE);
}

/* Sends END, or the worker would keep the push's room until it stalled. The failure is set aside
 * until END has been answered. */
static bool give_up_room(struct job *job)
{
    struct push *push = job_push(job);
    push->failure = job->status;
    push->failure_text = job->text;
    job->text = nullptr;
    job_set_step(job, WIRE_END, nullptr, 0, 1);
    return true;
}

static bool report_failure(struct job *job)
{
    struct push *push = job_push(job);
    free(job->text);
    job->status = push->failure;
    job->text = push->failure_text;
    push->failure_text = nullptr;
    return false;
}

bool push_advance(struct job *job)
{
    struct push *push = job_push(job);
    enum wire_operation step = job->operation;
    if (step == WIRE_END)
        return report_failure(job);
    if (job->status == GPUSUM_WAITING)
        return take_next_step(job, step);
    if (!job->status && step == WIRE_BEGIN && !push->request.facts.counted)
        return take_next_step(job, WIRE_WRITE);
    if (!job->status && step == WIRE_WRITE)
        return take_next_step(job, WIRE_COMMIT);
    if ((step == WIRE_PUSH || step == WIRE_COMMIT) &&
        (job->status == GPUSUM_MISSING || job->status == GPUSUM_LIMIT))
        push->request.attempts--; /* this one has not counted */
    /* A request that is too large for limits.memory can still come in parts. */
    bool starts_over =
        job->status == GPUSUM_EXPIRED || (job->status == GPUSUM_LIMIT && step == WIRE_PUSH);
    if (starts_over && ++push->starts < MOST_STARTS)
        return take_next_step(job, WIRE_BEGIN);
    if (starts_over)
        job->status = GPUSUM_TIMEOUT;
    if (is_in_doubt(job))
        job_prefix_message(job, "the push may or may not have counted");
    bool reader_failed = job->status == GPUSUM_SYSTEM || job->status == GPUSUM_INVALID;
    return step == WIRE_WRITE && reader_failed && give_up_room(job);
}

void push_release(struct push *push)
{
    job_array_release(&push->data);
    free(push->gpus);
    senders_give_back(push->senders, push->sender);
    layout_free(&push->layout);
    free(push->failure_text);
    push->failure_text = nullptr;
    push->gpus = nullptr;
    push->sender = nullptr;
}
