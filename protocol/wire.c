#include "protocol/wire.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"
#include "protocol/names.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "headers and arrays are little-endian, and are used as they are");

#define MAGIC "GSUM"

enum { FLAG_WEIGHTS = 1, FLAG_MEAN = 2, FLAG_PLACES = 4, FLAG_TYPES = 8, FLAGS_KNOWN = 15 };

/* The start of every header, in every version. */
struct preamble {
    [[gnu::nonstring]] char magic[4];
    uint16_t version;
    uint16_t code; /* the operation, or the status */
    uint64_t id;
};

struct request_header {
    struct preamble preamble;
    uint64_t count;
    uint16_t operands;
    uint8_t type, out_type, overflow, reserved0;
    uint16_t flags;
    uint64_t client;
    uint64_t reserved1;
};

struct reply_header {
    struct preamble preamble;
    uint64_t element;
    uint64_t allowance;
};

static_assert(sizeof(struct request_header) == WIRE_REQUEST_SIZE, "no padding");
static_assert(sizeof(struct reply_header) == WIRE_REPLY_SIZE, "no padding");
static_assert(sizeof(struct wire_place) == WIRE_TOKEN_SIZE + 8, "no padding");
static_assert(sizeof(struct wire_loan) == 24, "no padding");
static_assert(sizeof(struct wire_welcome) == 56, "no padding");
static_assert(sizeof(struct wire_part) == 176, "no padding");
static_assert(sizeof(struct wire_total) == 384, "no padding");
static_assert(sizeof(struct wire_facts) == 64, "no padding");

bool wire_token_set(const struct wire_token *token)
{
    return memcmp(token, &(struct wire_token){{0}}, sizeof *token) != 0;
}

struct wire_place wire_place(const struct wire_request *request, unsigned index)
{
    struct wire_place place = {0};
    if (request->places)
        memcpy(&place, (const char *)request->places + index * sizeof place, sizeof place);
    return place;
}

struct wire_frame wire_table_of(const struct wire_request *request)
{
    const struct sum_spec *spec = &request->spec;
    if (request->part)
        return (struct wire_frame){(void *)request->part, sizeof *request->part};
    if (request->total)
        return (struct wire_frame){(void *)request->total, sizeof *request->total};
    return (struct wire_frame){(void *)spec->weights,
                               spec->weights ? spec->operands * sizeof(double) : 0};
}

/* Copies a header of `size` bytes out of `frame`. The preamble is copied even if that fails. */
static gpusum_status read_header(void *header, size_t size, struct wire_frame frame,
                                 gpusum_error *err)
{
    const struct preamble *preamble = header;
    if (frame.size < sizeof *preamble || memcmp(frame.data, MAGIC, 4) != 0)
        return FAIL(err, GPUSUM_INVALID,
                    "the first frame is not a header, whose %zu bytes start with the magic " MAGIC,
                    size);
    memcpy(header, frame.data, MIN(size, frame.size));
    if (preamble->version != WIRE_VERSION)
        return FAIL(err, GPUSUM_PROTOCOL, "protocol version %u is not supported, only version %d",
                    preamble->version, WIRE_VERSION);
    if (frame.size != size)
        return FAIL(err, GPUSUM_INVALID, "the header has %zu bytes, not %zu", frame.size, size);
    return GPUSUM_OK;
}

void wire_encode_request(unsigned char header[WIRE_REQUEST_SIZE],
                         const struct wire_request *request)
{
    const struct sum_spec *spec = &request->spec;
    struct request_header fields = {
        .preamble = {MAGIC, WIRE_VERSION, request->operation, request->id},
        .count = request->count,
        .operands = spec->operands,
        .type = spec->types ? 0 : spec->type,
        .out_type = spec->out_type,
        .overflow = spec->overflow,
        .flags = (spec->weights ? FLAG_WEIGHTS : 0) | (spec->mean ? FLAG_MEAN : 0) |
                 (request->places ? FLAG_PLACES : 0) | (spec->types ? FLAG_TYPES : 0),
        .client = request->client,
    };
    memcpy(header, &fields, sizeof fields);
}

/* The frames of a message that are yet to be decoded. */
struct reader {
    const struct wire_frame *next;
    size_t left;
};

static gpusum_status read_table(struct reader *reader, const char *name, size_t size,
                                const void **table, gpusum_error *err)
{
    if (!reader->left)
        return FAIL(err, GPUSUM_INVALID, "the %s frame is missing", name);
    if (reader->next->size != size)
        return FAIL(err, GPUSUM_INVALID, "the %s frame has %zu bytes, not %zu", name,
                    reader->next->size, size);
    *table = reader->next++->data;
    reader->left--;
    return GPUSUM_OK;
}

/* Sets `*framed` if array `index` travels in a frame. Once this passes, no size overflows. */
static gpusum_status check_array(const struct wire_request *request, unsigned index,
                                 gpusum_type type, bool *framed, gpusum_error *err)
{
    struct wire_place place = wire_place(request, index);
    *framed = !wire_token_set(&place.token);
    if (*framed && place.offset)
        return FAIL(err, GPUSUM_INVALID, "place %u has an offset but no token", index);
    size_t limit = *framed ? WIRE_MAX_FRAME : WIRE_MAX_SHARED;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): sum_check has refused the type 0. */
    if (request->count > limit / type_size(type))
        return FAIL(err, GPUSUM_LIMIT,
                    "a count of %" PRIu64 " %s elements is over the limit of %zu MiB an array; "
                    "send it in parts",
                    request->count, type_name(type), limit / MIB);
    return GPUSUM_OK;
}

static gpusum_status check_arrays(const struct wire_request *request, struct reader reader,
                                  gpusum_error *err)
{
    const struct sum_spec *spec = &request->spec;
    size_t expected = 0;
    for (unsigned i = 0; i < spec->operands + wire_has_result(request->operation); i++) {
        bool framed, operand = i < spec->operands;
        gpusum_status status = check_array(request, i, sum_type_of(spec, i), &framed, err);
        if (status)
            return status;
        expected += operand && framed;
    }
    if (reader.left != expected)
        return FAIL(err, GPUSUM_INVALID, "the request has %zu operand frames, not %zu", reader.left,
                    expected);
    for (unsigned i = 0, frame = 0; frame < expected; i++) {
        const struct wire_place place = wire_place(request, i);
        if (wire_token_set(&place.token))
            continue;
        const gpusum_type type = sum_type_of(spec, i);
        const size_t bytes = request->count * type_size(type);
        if (reader.next[frame].size != bytes)
            return FAIL(err, GPUSUM_INVALID,
                        "operand frame %u has %zu bytes, but a count of %" PRIu64
                        " %s elements takes %zu",
                        frame, reader.next[frame].size, request->count, type_name(type), bytes);
        frame++;
    }
    return GPUSUM_OK;
}

static gpusum_status decode_sum(struct sum_spec *spec, unsigned flags, struct reader *reader,
                                union wire_table *table, gpusum_error *err)
{
    if (sum_check_operand_count(spec->operands, err))
        return GPUSUM_INVALID;
    const void *frame;
    if (flags & FLAG_WEIGHTS) {
        size_t size = spec->operands * sizeof(double);
        if (read_table(reader, "weights", size, &frame, err))
            return GPUSUM_INVALID;
        spec->weights = memcpy(table->weights, frame, size);
    }
    if ((flags & FLAG_TYPES) && (read_table(reader, "types", spec->operands, &frame, err) ||
                                 sum_take_types(spec, frame, err)))
        return GPUSUM_INVALID;
    return sum_check(spec, err);
}

gpusum_status wire_check_part(const struct wire_part *part, gpusum_error *err)
{
    if (!part->name[0] || !memchr(part->name, 0, sizeof part->name))
        return FAIL(err, GPUSUM_INVALID, "a group's name has 1 to %d bytes", GPUSUM_MAX_NAME);
    if (part->size > GPUSUM_MAX_OPERANDS)
        return FAIL(err, GPUSUM_INVALID, "a group has at most %d ranks", GPUSUM_MAX_OPERANDS);
    if (part->rank >= part->size)
        return FAIL(err, GPUSUM_INVALID, "a rank must be below the size of its group, %u",
                    part->size);
    return GPUSUM_OK;
}

static gpusum_status decode_part(struct wire_request *request, unsigned flags,
                                 struct reader *reader, union wire_table *table, gpusum_error *err)
{
    if (request->spec.operands != 1 || (flags & (FLAG_WEIGHTS | FLAG_TYPES)))
        return FAIL(err, GPUSUM_INVALID, "a part has one operand, and no weights or types frame");
    const void *frame;
    if (read_table(reader, "part", sizeof table->part, &frame, err))
        return GPUSUM_INVALID;
    request->part = memcpy(&table->part, frame, sizeof table->part);
    if (request->part->size == 1)
        return FAIL(err, GPUSUM_INVALID, "a group that meets at a worker has 2 to %d ranks",
                    GPUSUM_MAX_OPERANDS);
    struct sum_spec of_all_ranks = request->spec;
    of_all_ranks.operands = request->part->size;
    return wire_check_part(request->part, err) ? GPUSUM_INVALID : sum_check(&of_all_ranks, err);
}

/* Accepts any bytes in `name`. */
static gpusum_status check_name(const char name[GPUSUM_MAX_NAME + 1], const char *what,
                                gpusum_error *err)
{
    if (!name[0] || !memchr(name, 0, GPUSUM_MAX_NAME + 1))
        return FAIL(err, GPUSUM_INVALID, "the name of %s has 1 to %d bytes", what, GPUSUM_MAX_NAME);
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            return FAIL(err, GPUSUM_INVALID, "the name of %s may not have control characters: '%s'",
                        what, name);
    return GPUSUM_OK;
}

gpusum_status wire_set_name(char name[GPUSUM_MAX_NAME + 1], const char *text, const char *what,
                            gpusum_error *err)
{
    memcpy(name, text, strnlen(text, GPUSUM_MAX_NAME + 1));
    return check_name(name, what, err);
}

/* Whether a header has just the fields that its operation on a total takes. */
static bool suits_total(const struct request_header *header)
{
    enum wire_operation operation = header->preamble.code;
    if (header->overflow || header->operands != wire_has_operands(operation))
        return false;
    if (wire_has_arrays(operation))
        return !(header->flags & ~FLAG_PLACES) &&
               (!header->out_type || header->out_type == header->type) &&
               (operation == WIRE_PUSH ? type_valid(header->type) : header->type == GPUSUM_U8);
    if (header->count || header->type)
        return false;
    if (operation == WIRE_PULL)
        return !(header->flags & ~FLAG_MEAN) && (!header->out_type || type_valid(header->out_type));
    return !header->flags && !header->out_type;
}

static gpusum_status decode_total(struct wire_request *request, const struct request_header *header,
                                  struct reader *reader, union wire_table *table, gpusum_error *err)
{
    enum wire_operation operation = request->operation;
    if (!suits_total(header))
        return FAIL(err, GPUSUM_INVALID,
                    "the header's count, operands, types or flags do not suit operation %u",
                    operation);
    const void *frame;
    if (read_table(reader, "total", sizeof table->total, &frame, err))
        return GPUSUM_INVALID;
    const struct wire_total *total = request->total =
        memcpy(&table->total, frame, sizeof table->total);
    if ((total->name[0] || operation != WIRE_FIND) && check_name(total->name, "a total", err))
        return GPUSUM_INVALID;
    if (total->who[0] && check_name(total->who, "a contributor", err))
        return GPUSUM_INVALID;
    if (operation >= WIRE_PUSH && !total->sender)
        return FAIL(err, GPUSUM_INVALID, "a push or a pull needs a sender: a random number, not 0");
    return GPUSUM_OK;
}

static gpusum_status decode_table(struct wire_request *request, const struct request_header *header,
                                  struct reader *reader, union wire_table *table, gpusum_error *err)
{
    if (request->operation == WIRE_SUM)
        return decode_sum(&request->spec, header->flags, reader, table, err);
    if (request->operation == WIRE_PART)
        return decode_part(request, header->flags, reader, table, err);
    return decode_total(request, header, reader, table, err);
}

static gpusum_status decode_frames(struct wire_request *request,
                                   const struct request_header *header, struct reader reader,
                                   union wire_table *table, gpusum_error *err)
{
    if (header->flags & ~FLAGS_KNOWN)
        return FAIL(err, GPUSUM_INVALID, "unknown flags 0x%x", header->flags & ~FLAGS_KNOWN);
    request->spec = (struct sum_spec){
        .type = header->type,
        .out_type = header->out_type ? header->out_type : header->type,
        .overflow = header->overflow,
        .operands = header->operands,
        .mean = header->flags & FLAG_MEAN,
    };
    request->count = header->count;
    gpusum_status status = decode_table(request, header, &reader, table, err);
    if (!status && (header->flags & FLAG_PLACES))
        status = read_table(&reader, "places", (header->operands + 1) * sizeof(struct wire_place),
                            &request->places, err);
    if (wire_has_arrays(request->operation))
        request->data = reader.next;
    return status ? status : check_arrays(request, reader, err);
}

gpusum_status wire_decode_request(struct wire_request *request, const struct wire_frame *frames,
                                  size_t count, union wire_table *table, gpusum_error *err)
{
    struct request_header header = {0};
    gpusum_status status =
        read_header(&header, sizeof header, count ? frames[0] : (struct wire_frame){0}, err);
    *request = (struct wire_request){.operation = header.preamble.code, .id = header.preamble.id};
    if (status)
        return status;
    request->client = header.client;
    if (header.reserved0 || header.reserved1)
        return FAIL(err, GPUSUM_INVALID, "the reserved bytes of the header are not zero");

    enum wire_operation operation = request->operation;
    if (operation < WIRE_SUM || operation > WIRE_END)
        return FAIL(err, GPUSUM_INVALID, "unknown operation %u", operation);
    if (wire_has_arrays(operation) || wire_is_for_total(operation))
        return decode_frames(request, &header, (struct reader){frames + 1, count - 1}, table, err);
    if (count > 1 || header.count || header.operands || header.type || header.out_type ||
        header.overflow || header.flags)
        return FAIL(err, GPUSUM_INVALID, "operation %u takes no other fields or frames", operation);
    return GPUSUM_OK;
}

static size_t table_size_of(const struct request_header *header)
{
    if (wire_is_for_total(header->preamble.code))
        return sizeof(struct wire_total);
    if (header->preamble.code == WIRE_PART)
        return sizeof(struct wire_part);
    return header->flags & FLAG_WEIGHTS ? header->operands * sizeof(double) : 0;
}

struct wire_outline wire_outline(const unsigned char header[WIRE_REQUEST_SIZE])
{
    struct request_header fields;
    memcpy(&fields, header, sizeof fields);
    if (fields.operands > GPUSUM_MAX_OPERANDS)
        return (struct wire_outline){0};
    return (struct wire_outline){
        .table_size = table_size_of(&fields),
        .places_size =
            fields.flags & FLAG_PLACES ? (fields.operands + 1) * sizeof(struct wire_place) : 0,
        .operands = fields.operands,
        .types_size = fields.flags & FLAG_TYPES ? fields.operands : 0,
        .type = fields.type,
        .count = fields.count,
    };
}

void wire_encode_reply(unsigned char header[WIRE_REPLY_SIZE], const struct wire_reply *reply)
{
    struct reply_header fields = {
        .preamble = {MAGIC, WIRE_VERSION, reply->status, reply->id},
        .element = reply->element,
        .allowance = reply->allowance,
    };
    memcpy(header, &fields, sizeof fields);
}

gpusum_status wire_decode_reply(struct wire_reply *reply, struct wire_frame header,
                                gpusum_error *err)
{
    struct reply_header fields;
    if (read_header(&fields, sizeof fields, header, err))
        return FAIL(err, GPUSUM_PROTOCOL, "%s", err->message);
    *reply = (struct wire_reply){fields.preamble.code, fields.preamble.id, fields.element,
                                 fields.allowance};
    if (!wire_carries_status(reply->status))
        return FAIL(err, GPUSUM_PROTOCOL, "unknown status %u", reply->status);
    if (fields.element && reply->status != GPUSUM_RANGE && reply->status != GPUSUM_WAITING)
        return FAIL(err, GPUSUM_PROTOCOL, "the reserved bytes of the header are not zero");
    return GPUSUM_OK;
}

gpusum_status wire_check_reply(const struct wire_reply *reply, size_t body_size,
                               const struct wire_request *request, bool shared_result,
                               gpusum_error *err)
{
    enum wire_operation operation = request->operation;
    bool for_total = wire_is_for_total(operation);
    if (!for_total && reply->status > GPUSUM_PROTOCOL)
        return FAIL(err, GPUSUM_PROTOCOL, "status %u is only for totals", reply->status);
    if (!for_total && reply->status == GPUSUM_RANGE &&
        (reply->element >= request->count || type_kind(request->spec.out_type) == TYPE_FLOAT))
        return FAIL(err, GPUSUM_PROTOCOL, "element %" PRIu64 " cannot be out of range",
                    reply->element);
    if (reply->status != GPUSUM_OK || operation == WIRE_INFO)
        return GPUSUM_OK;
    size_t expected = 0;
    if (wire_has_result(operation) && !shared_result)
        expected = request->count * type_size(request->spec.out_type);
    else if (operation == WIRE_HELLO)
        expected = sizeof(struct wire_welcome);
    else if (for_total && !wire_can_be_cut(operation))
        expected = sizeof(struct wire_facts);
    if (body_size != expected)
        return FAIL(err, GPUSUM_PROTOCOL, "the result has %zu bytes, not %zu", body_size, expected);
    return GPUSUM_OK;
}
