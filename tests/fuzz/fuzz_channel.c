/* The input is what the other side has written into a channel: a mailbox from its state on, and
 * then the start of its table, which serves as its types too, and its places. It is read as a
 * request, and as a reply. */
#include <string.h>

#include "protocol/channel.h"
#include "protocol/names.h"
#include "tests/fuzz/requests.h"

static struct channel_memory memory;

static void take(void *to, size_t most, struct wire_frame *input)
{
    size_t size = MIN(most, input->size);
    memset(to, 0, most);
    memcpy(to, input->data, size);
    *input = (struct wire_frame){(char *)input->data + size, input->size - size};
}

static bool is_in_room(unsigned index, const char *data, size_t size)
{
    size_t offset = (uintptr_t)data - (uintptr_t)memory.frames[index];
    return size <= CHANNEL_ROOM && offset <= CHANNEL_ROOM - size;
}

static bool is_in_channel(const void *data)
{
    return (uintptr_t)data - (uintptr_t)&memory < sizeof memory;
}

/* What the worker relies on once a sum is accepted. Only the arrays are still the client's to
 * change, they stay inside the mailbox's room, and the result does not partly overlap one. */
static void check_sum(unsigned index, const struct channel_request *request)
{
    const struct wire_request *wire = &request->wire;
    const struct sum_spec *spec = &wire->spec;
    require_valid_sum(wire);
    REQUIRE(!is_in_channel(wire_table_of(wire).data) && !is_in_channel(wire->places) &&
            !is_in_channel(spec->types));
    struct wire_place out = wire_place(wire, spec->operands);
    bool framed = wire_has_result(wire->operation) && !wire_token_set(&out.token);
    size_t result_size = framed ? wire->count * type_size(spec->out_type) : 0;
    REQUIRE(!result_size || is_in_room(index, request->result, result_size));

    const struct wire_frame *frame = wire->data;
    for (unsigned i = 0; i < spec->operands; i++) {
        struct wire_place place = wire_place(wire, i);
        if (wire_token_set(&place.token))
            continue;
        const char *data = frame->data;
        REQUIRE(frame->size == wire->count * type_size(sum_type_of(spec, i)));
        REQUIRE(is_in_room(index, data, frame->size));
        REQUIRE(!result_size || data + frame->size <= request->result ||
                data >= request->result + result_size ||
                (data == request->result && frame->size == result_size));
        frame++;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unsigned index = size % CHANNEL_MAILBOXES;
    struct wire_frame input = {(void *)data, size};
    take(&memory.mailboxes[index], offsetof(struct mailbox, header) + WIRE_REQUEST_SIZE, &input);
    take(&memory.tables[index].table, sizeof(struct wire_part), &input);
    take(memory.tables[index].places, sizeof memory.tables[index].places, &input);
    memcpy(memory.types[index], &memory.tables[index].table, sizeof(struct wire_part));

    static struct channel_request request;
    gpusum_error err = {0};
    if (channel_read_request(&memory, index, &request, &err))
        REQUIRE(err.status && err.message[0]);
    else if (wire_has_arrays(request.wire.operation))
        check_sum(index, &request);

    struct wire_reply reply;
    struct wire_frame body;
    if (channel_read_reply(&memory, index, &reply, &body, &err))
        REQUIRE(err.status == GPUSUM_PROTOCOL && err.message[0]);
    else
        REQUIRE(!body.size ||
                (is_in_channel(body.data) && is_in_channel((char *)body.data + body.size - 1)));
    return 0;
}
