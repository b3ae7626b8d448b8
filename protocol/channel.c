#include "protocol/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "common/error.h"
#include "protocol/names.h"

static_assert(ATOMIC_INT_LOCK_FREE == 2, "a lock would not be shared between processes");
static_assert(offsetof(struct channel_memory, frames) == 69632, "as in docs/protocol.md");

/* A result goes over the first operand's frame if it is of that size, and else after the last. With
 * types that differ, it does so only if every operand has a frame. */
static bool result_needs_room(const struct sum_spec *spec, unsigned operand_frames)
{
    return !operand_frames || (spec->types && operand_frames < spec->operands) ||
           type_size(sum_type_of(spec, 0)) != type_size(spec->out_type);
}

/* A whole number of steps, so that no frame is padded at the limit. */
uint64_t channel_capacity(const struct sum_spec *spec, unsigned operand_frames, bool result_frame)
{
    size_t element = operand_frames == spec->operands ? sum_operand_bytes(spec)
                                                      : operand_frames * type_size(spec->type);
    if (result_frame && result_needs_room(spec, operand_frames))
        element += type_size(spec->out_type);
    return element ? CHANNEL_ROOM / element / CHANNEL_ALIGNMENT * CHANNEL_ALIGNMENT : UINT64_MAX;
}

void channel_pass(struct mailbox *mailbox, enum mailbox_state state, atomic_uint *other_asleep,
                  int socket)
{
    mailbox->state = state;
    if (*other_asleep && atomic_exchange(other_asleep, false))
        send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool channel_claim(struct mailbox *mailbox, enum mailbox_state state)
{
    unsigned sent = MAILBOX_SENT;
    return mailbox->state == sent && atomic_compare_exchange_strong(&mailbox->state, &sent, state);
}

/* One at a time is enough, as any other will wake this side again. */
bool channel_drain(int socket)
{
    ssize_t size = recv(socket, &(char){0}, 1, MSG_DONTWAIT);
    return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

/* The compiler may not put off any of the copy, and read the shared bytes again later. */
static void *copy_once(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    atomic_signal_fence(memory_order_seq_cst);
    return to;
}

gpusum_status channel_read_request(struct channel_memory *memory, unsigned index,
                                   struct channel_request *request, gpusum_error *err)
{
    /* The frames that the same request would have had on a socket. */
    const struct channel_tables *tables = &memory->tables[index];
    struct wire_frame *frame = request->frames;
    copy_once(request->header, memory->mailboxes[index].header, sizeof request->header);
    *frame++ = (struct wire_frame){request->header, sizeof request->header};
    struct wire_outline outline = wire_outline(request->header);
    if (outline.table_size)
        *frame++ = (struct wire_frame){
            copy_once(&request->tables.table, &tables->table, outline.table_size),
            outline.table_size};
    if (outline.types_size)
        *frame++ =
            (struct wire_frame){copy_once(request->types, memory->types[index], outline.types_size),
                                outline.types_size};
    if (outline.places_size)
        *frame++ = (struct wire_frame){
            copy_once(request->tables.places, tables->places, outline.places_size),
            outline.places_size};
    struct wire_frame *operands = frame;
    for (unsigned i = 0; i < outline.operands; i++) {
        unsigned type = outline.types_size ? request->types[i] : outline.type;
        if (!outline.places_size || !wire_token_set(&request->tables.places[i].token))
            *frame++ = (struct wire_frame){nullptr,
                                           type_valid(type) ? outline.count * type_size(type) : 0};
    }

    struct wire_request *wire = &request->wire;
    gpusum_status status = wire_decode_request(
        wire, request->frames, (size_t)(frame - request->frames), &request->decoded, err);
    if (status || !wire->data)
        return status;
    unsigned count = (unsigned)(frame - operands);
    struct wire_place out = wire_place(wire, wire->spec.operands);
    bool result_frame = wire_has_result(wire->operation) && !wire_token_set(&out.token);
    if (wire->count > channel_capacity(&wire->spec, count, result_frame))
        return FAIL(err, GPUSUM_LIMIT,
                    "a count of %" PRIu64 " elements does not fit a channel; send it in parts",
                    wire->count);
    char *next = memory->frames[index];
    for (unsigned i = 0; i < count; i++) {
        operands[i].data = next;
        next += channel_stride(operands[i].size);
    }
    request->result = result_needs_room(&wire->spec, count) ? next : memory->frames[index];
    return GPUSUM_OK;
}

gpusum_status channel_read_reply(struct channel_memory *memory, unsigned index,
                                 struct wire_reply *reply, struct wire_frame *body,
                                 gpusum_error *err)
{
    const struct mailbox *mailbox = &memory->mailboxes[index];
    unsigned char header[WIRE_REPLY_SIZE];
    uint32_t offset, size;
    copy_once(header, mailbox->header, sizeof header);
    copy_once(&offset, &mailbox->body_offset, sizeof offset);
    copy_once(&size, &mailbox->body_size, sizeof size);
    if ((uint64_t)offset + size > sizeof *memory)
        return FAIL(err, GPUSUM_PROTOCOL, "its body is outside the channel");
    *body = (struct wire_frame){(char *)memory + offset, size};
    return wire_decode_reply(reply, (struct wire_frame){header, sizeof header}, err);
}
