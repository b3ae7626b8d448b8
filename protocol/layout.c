#include "protocol/layout.h"

#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

struct head {
    uint32_t count, metadata_size;
};

/* Its shape follows, and then its name. */
struct record {
    uint8_t type, form;
    uint16_t rank;
    uint32_t name_size;
};

/* A text is encoded with its terminator, and no text is one of no bytes. */
static size_t text_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static size_t padded(size_t size)
{
    return roundup(size, sizeof(uint64_t));
}

static gpusum_status check_tensor(const gpusum_tensor *tensor, size_t index, gpusum_error *err)
{
    if (!type_valid(tensor->type))
        return FAIL(err, GPUSUM_INVALID, "tensor %zu has the unknown element type %u", index,
                    tensor->type);
    bool can_be_complex = tensor->type == GPUSUM_F32 || tensor->type == GPUSUM_F64;
    if (tensor->form != GPUSUM_REAL && !(tensor->form == GPUSUM_COMPLEX && can_be_complex) &&
        !(tensor->form == GPUSUM_BOOL && tensor->type == GPUSUM_U8))
        return FAIL(err, GPUSUM_INVALID,
                    "tensor %zu: complex elements are of f32 or f64, and bools of u8, but it has "
                    "form %u and type %s",
                    index, tensor->form, type_name(tensor->type));
    if (tensor->rank > GPUSUM_MAX_RANK)
        return FAIL(err, GPUSUM_LIMIT, "tensor %zu has more than %d axes", index, GPUSUM_MAX_RANK);
    if (tensor->rank && !tensor->shape)
        return FAIL(err, GPUSUM_INVALID, "the shape of tensor %zu is NULL", index);
    return GPUSUM_OK;
}

/* The encoded bytes that are yet to be read. */
struct reader {
    const char *at, *end;
};

/* NULL if there are not that many. */
static const void *take(struct reader *reader, size_t size)
{
    const char *start = reader->at;
    if (padded(size) > (size_t)(reader->end - start))
        return nullptr;
    reader->at += padded(size);
    return start;
}

static bool take_text(struct reader *reader, size_t size, const char **text)
{
    *text = size ? take(reader, size) : nullptr;
    return !size || (*text && strnlen(*text, size) == size - 1);
}

static gpusum_status malformed(gpusum_error *err)
{
    return FAIL(err, GPUSUM_INVALID, "the layout is cut off, too long, or has a text with no end");
}

/* More than MOST_BYTES if it would be. */
void layout_measure(gpusum_tensor *tensor)
{
    uint64_t bytes = type_size(tensor->type) * (tensor->form == GPUSUM_COMPLEX ? 2 : 1);
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        if (ckd_mul(&bytes, bytes, tensor->shape[axis]) || bytes > MOST_BYTES)
            bytes = MOST_BYTES + 1;
    tensor->bytes = bytes;
}

static gpusum_status read_tensor(struct layout *layout, size_t index, struct reader *reader,
                                 gpusum_error *err)
{
    const struct record *record = take(reader, sizeof *record);
    if (!record)
        return malformed(err);
    gpusum_tensor *tensor = &layout->tensors[index];
    *tensor = (gpusum_tensor){.type = record->type, .form = record->form, .rank = record->rank};
    if (!(tensor->shape = take(reader, record->rank * sizeof *tensor->shape)) ||
        !take_text(reader, record->name_size, &tensor->name))
        return malformed(err);
    if (check_tensor(tensor, index, err))
        return err->status;
    if (!tensor->name && layout->count > 1)
        return FAIL(err, GPUSUM_INVALID, "tensor %zu of %zu has no name", index, layout->count);
    layout_measure(tensor);
    if ((layout->bytes += tensor->bytes) > MOST_BYTES)
        return FAIL(err, GPUSUM_INVALID, "the shape of tensor %zu is more than memory holds",
                    index);
    return GPUSUM_OK;
}

static void place_tensors(struct layout *layout, uint32_t *order)
{
    layout->order = order;
    uint64_t offset = 0;
    for (size_t size = sizeof(uint64_t); size; size /= 2) {
        for (uint32_t i = 0; i < layout->count; i++) {
            gpusum_tensor *tensor = &layout->tensors[i];
            if (type_size(tensor->type) == size) {
                *order++ = i;
                tensor->offset = offset;
                offset += tensor->bytes;
            }
        }
    }
}

/* Gives an empty layout zeroed room for its tensors, their encoding and their order. */
static gpusum_status make_room(struct layout *layout, size_t count, size_t size, gpusum_error *err)
{
    if (!count)
        return FAIL(err, GPUSUM_INVALID, "there are no tensors");
    gpusum_tensor *tensors = calloc(1, count * (sizeof *tensors + sizeof(uint32_t)) + padded(size));
    if (!tensors)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *layout =
        (struct layout){tensors, count, .encoded = (char *)&tensors[count], .encoded_size = size};
    return GPUSUM_OK;
}

/* Fills in the rest from `encoded`. */
static gpusum_status read_encoded(struct layout *layout, size_t metadata_size, gpusum_error *err)
{
    struct reader reader = {layout->encoded + sizeof(struct head),
                            layout->encoded + layout->encoded_size};
    gpusum_status status = GPUSUM_OK;
    for (size_t i = 0; !status && i < layout->count; i++)
        status = read_tensor(layout, i, &reader, err);
    if (!status &&
        (!take_text(&reader, metadata_size, &layout->metadata) || reader.at < reader.end))
        status = malformed(err);
    if (status)
        layout_free(layout);
    else
        place_tensors(layout, (uint32_t *)(layout->encoded + layout->encoded_size));
    return status;
}

gpusum_status layout_decode(struct layout *layout, const void *encoded, size_t size,
                            gpusum_error *err)
{
    *layout = (struct layout){0};
    struct head head;
    if (size < sizeof head)
        return malformed(err);
    memcpy(&head, encoded, sizeof head);
    if (head.count > size / sizeof(struct record))
        return malformed(err);
    if (make_room(layout, head.count, size, err))
        return err->status;
    memcpy(layout->encoded, encoded, size);
    return read_encoded(layout, head.metadata_size, err);
}

static char *put(char *to, const void *from, size_t size)
{
    if (size)
        memcpy(to, from, size);
    return to + padded(size);
}

gpusum_status layout_make(struct layout *layout, const gpusum_tensor *tensors, size_t count,
                          const char *metadata, gpusum_error *err)
{
    *layout = (struct layout){0};
    size_t size = sizeof(struct head) + padded(text_size(metadata));
    for (size_t i = 0; i < count && size <= UINT32_MAX; i++) {
        if (check_tensor(&tensors[i], i, err))
            return err->status;
        size += sizeof(struct record) + tensors[i].rank * sizeof(uint64_t) +
                padded(text_size(tensors[i].name));
    }
    if ((size > UINT32_MAX && layout_check_size(size, err)) || make_room(layout, count, size, err))
        return err->status;

    struct head head = {(uint32_t)count, (uint32_t)text_size(metadata)};
    char *at = put(layout->encoded, &head, sizeof head);
    for (const gpusum_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        struct record record = {tensor->type, tensor->form, tensor->rank, text_size(tensor->name)};
        at = put(at, &record, sizeof record);
        at = put(at, tensor->shape, tensor->rank * sizeof *tensor->shape);
        at = put(at, tensor->name, record.name_size);
    }
    put(at, metadata, head.metadata_size);
    return read_encoded(layout, head.metadata_size, err);
}

void layout_free(struct layout *layout)
{
    free(layout->tensors);
    *layout = (struct layout){0};
}

gpusum_status layout_check_size(size_t encoded_size, gpusum_error *err)
{
    if (encoded_size > LAYOUT_LIMIT)
        return FAIL(err, GPUSUM_LIMIT,
                    "the names, shapes and metadata of a push take %zu bytes, and the limit is "
                    "%zu MiB",
                    encoded_size, LAYOUT_LIMIT / MIB);
    return GPUSUM_OK;
}

size_t layout_place_of(const struct layout *layout, uint64_t offset)
{
    /* The last tensor that starts at or before `offset`, which skips empty ones. */
    size_t low = 0, high = layout->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(layout->tensors[layout->order[middle]].offset <= offset ? &low : &high) = middle;
    }
    return low;
}
