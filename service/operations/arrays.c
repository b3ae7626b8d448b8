#include "service/operations/arrays.h"

#include "common/error.h"

static void release_blocks(const struct request_arrays *arrays)
{
    for (unsigned i = 0; i <= arrays->operands; i++)
        if (arrays->blocks[i])
            block_release(arrays->blocks[i]);
}

/* Then a GPU can take neighbouring operands in one copy. */
static void note_if_in_one_block(struct request_arrays *arrays)
{
    unsigned count = arrays->operands, same = 0;
    while (same < count && arrays->items[same].memory == IN_BLOCK &&
           arrays->blocks[same] == arrays->blocks[0])
        same++;
    for (unsigned i = 0; count > 1 && same == count && i < count; i++)
        arrays->items[i].memory = IN_PINNED_BUFFER;
}

static gpusum_status find_each(struct request_arrays *arrays, const struct wire_request *wire,
                               gpusum_error *err)
{
    const struct request_ops *ops = arrays->request->ops;
    const struct wire_frame *frame = wire->data;
    for (unsigned i = 0; i < wire->spec.operands + wire_has_result(wire->operation); i++) {
        bool operand = i < wire->spec.operands;
        struct array *array = &arrays->items[i];
        array->type = sum_type_of(&wire->spec, i);
        size_t bytes = wire->count * type_size(array->type);
        struct wire_place place = wire_place(wire, i);
        bool in_block = wire_token_set(&place.token);
        array->memory = ops->frame_memory;
        if (in_block) {
            if (blocks_hold(&arrays->operations->blocks, &place, bytes, &arrays->blocks[i],
                            &array->data, err))
                return err->status;
            array->memory = arrays->blocks[i]->mapping.on_gpu ? IN_GPU_MEMORY : IN_BLOCK;
        } else if (operand) {
            array->data = frame++->data;
        } else if (!(array->data = ops->result_room(arrays->request, bytes))) {
            return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
        }
    }
    note_if_in_one_block(arrays);
    return GPUSUM_OK;
}

/* One file can be attached as two blocks, so addresses would not show every overlap. */
static gpusum_status check_overlap(struct block *const *blocks, const struct wire_request *wire,
                                   gpusum_error *err)
{
    unsigned last = wire->spec.operands;
    for (unsigned i = 0; blocks[last] && i < last; i++)
        if (blocks[i] && blocks_share_memory(blocks[i], blocks[last]) &&
            sum_clobbers(&wire->spec, i, wire->count, wire_place(wire, i).offset,
                         wire_place(wire, last).offset))
            return FAIL(err, GPUSUM_INVALID, "the result partly overlaps operand %u", i);
    return GPUSUM_OK;
}

gpusum_status arrays_find(struct request_arrays *arrays, const struct wire_request *wire,
                          gpusum_error *err)
{
    arrays->operands = wire->spec.operands;
    arrays->result_bytes =
        wire_has_result(wire->operation) ? wire->count * type_size(wire->spec.out_type) : 0;
    if (!find_each(arrays, wire, err) && !check_overlap(arrays->blocks, wire, err))
        return GPUSUM_OK;
    release_blocks(arrays);
    return err->status;
}

void arrays_answer_with(struct request_arrays *arrays, struct reply reply)
{
    release_blocks(arrays);
    arrays->operations->stats->requests[GPUSUM_OK]++;
    arrays->request->ops->reply(arrays->request, &reply);
}

void arrays_answer(struct request_arrays *arrays, const gpusum_error *failure)
{
    const struct array *out = &arrays->items[arrays->operands];
    if (failure) {
        if (failure->status != GPUSUM_DEVICE)
            release_blocks(arrays);
        operations_refuse(arrays->operations, arrays->request, failure);
    } else if (arrays->blocks[arrays->operands] || !out->data) {
        arrays_answer_with(arrays, (struct reply){.body = ""});
    } else {
        arrays_answer_with(arrays, (struct reply){.body = out->data, .size = arrays->result_bytes});
    }
}
