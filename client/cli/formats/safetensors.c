/* .safetensors: a 64-bit length, and that many bytes of JSON such as
 *
 *     {"__metadata__": {"format": "pt"},
 *      "bias": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}} */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/formats/format.h"
#include "client/cli/formats/json_text.h"
#include "common/compare.h"
#include "common/error.h"

#define METADATA "__metadata__"
enum { LENGTH_SIZE = sizeof(uint64_t), ALIGNMENT = 8 };

static const struct {
    const char *name;
    struct dtype dtype;
} dtypes[] = {
#define X(NAME, number, name, bytes, kind) {#NAME, {GPUSUM_##NAME, GPUSUM_REAL}},
    {"BOOL", {GPUSUM_U8, GPUSUM_BOOL}}, {"C64", {GPUSUM_F32, GPUSUM_COMPLEX}}, GPUSUM_TYPES(X)
#undef X
};

static uint64_t header_size(const struct file_facts *file)
{
    uint64_t length;
    memcpy(&length, file->lead, LENGTH_SIZE);
    return LENGTH_SIZE + MIN(length, UINT64_MAX - LENGTH_SIZE);
}

/* There is no magic number, so raw data can pass this test too. Blanks may precede the JSON. */
static bool recognises(const struct file_facts *file)
{
    size_t at = LENGTH_SIZE;
    while (at < FORMAT_LEAD && file->lead[at] && strchr(" \t\n\r", file->lead[at]))
        at++;
    return (at == FORMAT_LEAD || file->lead[at] == '{') && header_size(file) <= UINT32_MAX;
}

static gpusum_status parse_dtype(struct tensor *tensor, const char *name, gpusum_error *err)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            tensor->dtype = dtypes[i].dtype;
            return GPUSUM_OK;
        }
    }
    return FAIL(err, GPUSUM_INVALID, "%s has the type %.32s, which cannot be summed",
                tensor_phrase(tensor).text, name);
}

static gpusum_status parse_shape(struct tensor *tensor, const json_t *list, gpusum_error *err)
{
    uint64_t shape[GPUSUM_MAX_RANK] = {0};
    size_t rank = json_array_size(list);
    bool valid = json_is_array(list) && rank <= GPUSUM_MAX_RANK;
    for (size_t axis = 0; valid && axis < rank; axis++) {
        const json_t *length = json_array_get(list, axis);
        valid = json_is_integer(length) && json_integer_value(length) >= 0;
        shape[axis] = (uint64_t)json_integer_value(length);
    }
    if (!valid)
        return FAIL(err, GPUSUM_INVALID, "the shape of %s is not a list of up to %d lengths",
                    tensor_phrase(tensor).text, GPUSUM_MAX_RANK);
    return tensor_set_shape(tensor, shape, (unsigned)rank, err);
}

static gpusum_status parse_offsets(struct tensor *tensor, json_int_t begin, json_int_t end,
                                   uint64_t data_size, gpusum_error *err)
{
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != tensor_bytes(tensor))
        return FAIL(err, GPUSUM_INVALID,
                    "%s has the offsets [%lld, %lld], but its type and shape take %" PRIu64
                    " bytes",
                    tensor_phrase(tensor).text, begin, end, tensor_bytes(tensor));
    if ((uint64_t)end > data_size)
        return FAIL(
            err, GPUSUM_INVALID,
            "cut off: %s has the offsets [%lld, %lld], past the end of the data at %" PRIu64,
            tensor_phrase(tensor).text, begin, end, data_size);
    tensor->offset = (uint64_t)begin;
    return GPUSUM_OK;
}

static gpusum_status parse_tensor(struct tensor *tensor, const char *name, json_t *entry,
                                  uint64_t data_size, gpusum_error *err)
{
    tensor->name = strdup(name);
    if (!tensor->name)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    const char *dtype;
    size_t dtype_length;
    json_t *shape;
    json_int_t begin, end;
    json_error_t fault;
    if (json_unpack_ex(entry, &fault, 0, "{s:s%, s:o, s:[II!]}", "dtype", &dtype, &dtype_length,
                       "shape", &shape, "data_offsets", &begin, &end))
        return FAIL(err, GPUSUM_INVALID, "the entry of %s is damaged: %s",
                    tensor_phrase(tensor).text, fault.text);
    gpusum_status status = parse_dtype(tensor, strlen(dtype) == dtype_length ? dtype : "?", err);
    if (!status)
        status = parse_shape(tensor, shape, err);
    return status ? status : parse_offsets(tensor, begin, end, data_size, err);
}

/* Anything but strings would make an output that other readers refuse. */
static gpusum_status parse_metadata(struct contents *contents, json_t *metadata, gpusum_error *err)
{
    if (!metadata || json_is_null(metadata))
        return GPUSUM_OK;
    bool valid = json_is_object(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        valid = valid && json_is_string(json_object_iter_value(at));
    if (!valid)
        return FAIL(err, GPUSUM_INVALID, METADATA " is not a map of strings");
    contents->metadata = json_incref(metadata);
    return GPUSUM_OK;
}

static int by_offset(const void *left, const void *right)
{
    const struct tensor *a = left, *b = right;
    return compare_u64(&a->offset, &b->offset);
}

static gpusum_status check_layout(struct contents *contents, uint64_t data_size, gpusum_error *err)
{
    qsort(contents->tensors, contents->count, sizeof *contents->tensors, by_offset);
    const struct tensor *last = nullptr;
    for (size_t i = 0; i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        if (tensor->count == 0)
            continue;
        if (last && tensor->offset < last->offset + tensor_bytes(last))
            return FAIL(err, GPUSUM_INVALID, "the offsets of %s overlap those of %s",
                        tensor_phrase(tensor).text, tensor_phrase(last).text);
        last = tensor;
    }
    uint64_t surplus = data_size - (last ? last->offset + tensor_bytes(last) : 0);
    if (surplus)
        return FAIL(err, GPUSUM_INVALID, "%" PRIu64 " bytes follow the last tensor", surplus);
    return GPUSUM_OK;
}

static gpusum_status parse_root(struct contents *contents, json_t *root, uint64_t data_size,
                                gpusum_error *err)
{
    gpusum_status status = parse_metadata(contents, json_object_get(root, METADATA), err);
    json_object_del(root, METADATA);
    if (!status)
        status = contents_init(contents, json_object_size(root), err);
    struct tensor *tensor = contents->tensors;
    for (void *at = json_object_iter(root); at && !status; at = json_object_iter_next(root, at))
        status = parse_tensor(tensor++, json_object_iter_key(at), json_object_iter_value(at),
                              data_size, err);
    return status ? status : check_layout(contents, data_size, err);
}

static gpusum_status parse(struct contents *contents, const struct file_facts *file,
                           const char *header, size_t size, gpusum_error *err)
{
    json_t *root;
    gpusum_status status =
        json_text_parse(&root, header, LENGTH_SIZE, size, "the .safetensors header", err);
    if (!status)
        status = parse_root(contents, root, file->size - size, err);
    json_decref(root);
    return status;
}

/* NULL when out of memory. */
static json_t *entry_of(const struct tensor *tensor)
{
    size_t row = 0;
    while (!dtype_equal(dtypes[row].dtype, tensor->dtype))
        row++;
    json_t *shape = json_array();
    for (unsigned axis = 0; axis < tensor->rank; axis++) {
        if (json_array_append_new(shape, json_integer((json_int_t)tensor->shape[axis]))) {
            json_decref(shape);
            return nullptr;
        }
    }
    json_int_t begin = (json_int_t)tensor->offset, end = begin + (json_int_t)tensor_bytes(tensor);
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[row].name, "shape", shape,
                     "data_offsets", begin, end);
}

static bool print(const struct contents *contents, FILE *stream)
{
    json_t *root = json_pack("{s:O*}", METADATA, contents->metadata);
    bool whole = root != nullptr;
    for (size_t i = 0; whole && i < contents->count; i++)
        whole = json_object_set_new(root, contents->tensors[i].name,
                                    entry_of(&contents->tensors[i])) == 0;
    char *text = whole ? json_dumps(root, JSON_COMPACT) : nullptr;
    json_decref(root);
    if (!text)
        return false;
    uint64_t length = roundup(strlen(text), ALIGNMENT);
    whole = fwrite(&length, LENGTH_SIZE, 1, stream) == 1 &&
            fprintf(stream, "%-*s", (int)length, text) > 0;
    free(text);
    return whole;
}

const struct format format_safetensors = {".safetensors", true,  recognises,
                                          header_size,    parse, print};
