/* NumPy's .npy: a magic string, a version, a length, and a Python literal such as
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 *
 * The length has two bytes in version 1, and four in versions 2 and 3. */
#include <ctype.h>
#include <inttypes.h>
#include <stdckdint.h>
#include <string.h>

#include "client/cli/formats/format.h"
#include "common/error.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, VERSION_AT = MAGIC_SIZE, LENGTH_AT = VERSION_AT + 2 };
enum { ALIGNMENT = 64 };

/* The part of the literal that is still to read. */
struct cursor {
    const char *at, *end;
};

struct fields {
    char descr[32];
    bool fortran;
    uint64_t shape[GPUSUM_MAX_RANK];
    unsigned rank;
    bool has_descr, has_order, has_shape, structured;
};

static bool recognises(const struct file_facts *file)
{
    return memcmp(file->lead, MAGIC, MAGIC_SIZE) == 0;
}

static size_t literal_start(const struct file_facts *file)
{
    return LENGTH_AT + (file->lead[VERSION_AT] == 1 ? 2 : 4);
}

static bool version_known(const struct file_facts *file)
{
    const unsigned char *version = file->lead + VERSION_AT;
    return version[0] >= 1 && version[0] <= 3 && version[1] == 0;
}

static uint64_t header_size(const struct file_facts *file)
{
    if (!version_known(file))
        return LENGTH_AT;
    uint32_t length = 0;
    memcpy(&length, file->lead + LENGTH_AT, literal_start(file) - LENGTH_AT);
    return literal_start(file) + (uint64_t)length;
}

/* Skips white space, and tells whether anything is left. */
static bool more(struct cursor *in)
{
    while (in->at < in->end && isspace((unsigned char)*in->at))
        in->at++;
    return in->at < in->end;
}

static bool take(struct cursor *in, const char *token)
{
    size_t length = strlen(token);
    if (!more(in) || (size_t)(in->end - in->at) < length || memcmp(in->at, token, length) != 0)
        return false;
    in->at += length;
    return true;
}

static bool take_string(struct cursor *in, char *text, size_t capacity)
{
    take(in, "u"); /* Python 2 */
    if (!take(in, "'") && !take(in, "\""))
        return false;
    const char *close = memchr(in->at, in->at[-1], (size_t)(in->end - in->at));
    if (!close)
        return false;
    size_t length = (size_t)(close - in->at);
    if (length >= capacity || memchr(in->at, '\0', length))
        return false;
    memcpy(text, in->at, length);
    text[length] = '\0';
    in->at = close + 1;
    return true;
}

static bool take_number(struct cursor *in, uint64_t *number)
{
    if (!more(in) || !isdigit((unsigned char)*in->at))
        return false;
    for (*number = 0; in->at < in->end && isdigit((unsigned char)*in->at); in->at++)
        if (ckd_mul(number, *number, 10) || ckd_add(number, *number, *in->at - '0'))
            return false;
    take(in, "L"); /* Python 2 */
    return true;
}

static bool take_shape(struct cursor *in, struct fields *fields)
{
    if (!take(in, "("))
        return false;
    while (!take(in, ")")) {
        if (fields->rank == GPUSUM_MAX_RANK || !take_number(in, &fields->shape[fields->rank]))
            return false;
        fields->rank++;
        if (!take(in, ","))
            return take(in, ")");
    }
    return true;
}

static bool take_field(struct cursor *in, struct fields *fields)
{
    char key[16];
    if (!take_string(in, key, sizeof key) || !take(in, ":"))
        return false;
    if (strcmp(key, "descr") == 0 && !fields->has_descr) {
        fields->has_descr = true;
        fields->structured = take(in, "[");
        return !fields->structured && take_string(in, fields->descr, sizeof fields->descr);
    }
    if (strcmp(key, "fortran_order") == 0 && !fields->has_order) {
        fields->has_order = true;
        fields->fortran = take(in, "True");
        return fields->fortran || take(in, "False");
    }
    if (strcmp(key, "shape") == 0 && !fields->has_shape) {
        fields->has_shape = true;
        return take_shape(in, fields);
    }
    return false;
}

static bool take_fields(struct cursor *in, struct fields *fields)
{
    if (!take(in, "{") || !take_field(in, fields) || !take(in, ",") || !take_field(in, fields) ||
        !take(in, ",") || !take_field(in, fields))
        return false;
    take(in, ",");
    return take(in, "}") && !more(in);
}

/* NumPy has no bf16: with ml_dtypes it saves one as two opaque bytes, "V2". */
static struct phrase type_code(struct dtype dtype)
{
    static const char kinds[] = {[TYPE_SIGNED] = 'i', [TYPE_UNSIGNED] = 'u', [TYPE_FLOAT] = 'f'};
    int kind = dtype.form == GPUSUM_COMPLEX  ? 'c'
               : dtype.form == GPUSUM_BOOL   ? 'b'
               : dtype.scalar == GPUSUM_BF16 ? 'V'
                                             : kinds[type_kind(dtype.scalar)];
    struct phrase code;
    snprintf(code.text, sizeof code.text, "%c%zu", kind, dtype_size(dtype));
    return code;
}

static bool find_dtype(const char *code, struct dtype *dtype)
{
    *dtype = (struct dtype){GPUSUM_U8, GPUSUM_BOOL};
    if (strcmp(code, type_code(*dtype).text) == 0)
        return true;
    for (gpusum_type scalar = 1; type_valid(scalar); scalar++) {
        *dtype = (struct dtype){scalar, GPUSUM_REAL};
        if (strcmp(code, type_code(*dtype).text) == 0 ||
            strcmp(code, type_long_name(scalar).text) == 0)
            return true;
        dtype->form = GPUSUM_COMPLEX;
        if ((scalar == GPUSUM_F32 || scalar == GPUSUM_F64) &&
            (strcmp(code, type_code(*dtype).text) == 0 || strcmp(code, dtype_name(*dtype)) == 0))
            return true;
    }
    return false;
}

/* np.load takes every name that np.dtype does. These are the ones that follow C's types, with the
 * sizes of 64-bit Linux; if the writer meant others, the size of the data shows it. */
static const char *resolve_alias(const char *name)
{
    static const struct {
        const char *code, *aliases[10];
    } rows[] = {
        {"i1", {"b", "byte"}},
        {"u1", {"B", "ubyte"}},
        {"i2", {"h", "short"}},
        {"u2", {"H", "ushort"}},
        {"i4", {"i", "intc"}},
        {"u4", {"I", "uintc"}},
        {"i8", {"l", "q", "n", "p", "long", "longlong", "intp", "int", "int_"}},
        {"u8", {"L", "Q", "N", "P", "ulong", "ulonglong", "uintp", "uint"}},
        {"f2", {"e", "half"}},
        {"f4", {"f", "single"}},
        {"f8", {"d", "double", "float", "float_"}},
        {"c8", {"F", "csingle"}},
        {"c16", {"D", "cdouble", "complex", "complex_"}},
        {"b1", {"?", "bool", "bool_"}},
        {"f16", {"g", "longdouble"}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        for (const char *const *alias = rows[i].aliases; *alias; alias++)
            if (strcmp(name, *alias) == 0)
                return rows[i].code;
    return name;
}

static gpusum_status parse_dtype(struct dtype *dtype, const char *descr, gpusum_type declared,
                                 gpusum_error *err)
{
    const char *code = resolve_alias(descr + (*descr && strchr("<>|=", *descr)));
    if (!find_dtype(code, dtype))
        return FAIL(err, GPUSUM_INVALID,
                    "the type '%s'%s cannot be summed; these can:" TYPE_NAMES
                    " bool complex64 complex128",
                    descr, strcmp(code, "f16") == 0 ? " (longdouble)" : "");
    if (*code == 'V' && declared != GPUSUM_BF16)
        return FAIL(err, GPUSUM_INVALID,
                    "the type '%s' is any two bytes; if they are bfloat16, give --dtype bf16",
                    descr);
    return GPUSUM_OK;
}

/* Bytes left over are refused: they may be a second array, which np.save can append. */
static gpusum_status check_size(const struct tensor *array, uint64_t data, gpusum_error *err)
{
    uint64_t bytes = tensor_bytes(array);
    if (data == bytes)
        return GPUSUM_OK;
    return FAIL(err, GPUSUM_INVALID,
                "%s: %s of shape %s needs %" PRIu64 " bytes of data, and the file has %" PRIu64,
                data < bytes ? "cut off" : "something follows the array", dtype_name(array->dtype),
                shape_phrase(array->shape, array->rank).text, bytes, data);
}

static gpusum_status parse(struct contents *contents, const struct file_facts *file,
                           const char *header, size_t size, gpusum_error *err)
{
    if (!version_known(file))
        return FAIL(err, GPUSUM_INVALID, "unknown .npy version %u.%u", file->lead[VERSION_AT],
                    file->lead[VERSION_AT + 1]);
    struct cursor in = {header + literal_start(file), header + size};
    struct fields fields = {0};
    if (!take_fields(&in, &fields))
        return fields.structured ? FAIL(err, GPUSUM_INVALID, "a structured type cannot be summed")
                                 : FAIL(err, GPUSUM_INVALID,
                                        "the .npy header is damaged at byte %td", in.at - header);

    gpusum_status status = contents_init(contents, 1, err);
    struct tensor *array = contents->tensors;
    if (!status)
        status = parse_dtype(&array->dtype, fields.descr, file->declared.type, err);
    if (!status)
        status = tensor_set_shape(array, fields.shape, fields.rank, err);
    if (status)
        return status;
    contents->big_endian = fields.descr[0] == '>';
    contents->fortran = fields.fortran && tensor_order_matters(array);
    return check_size(array, file->size - size, err);
}

static bool print(const struct contents *contents, FILE *stream)
{
    const struct tensor *array = contents->tensors;
    char literal[128 + GPUSUM_MAX_RANK * sizeof "18446744073709551615, "];
    char *at = literal;
    at += sprintf(at, "{'descr': '%c%.3s', 'fortran_order': %s, 'shape': (",
                  dtype_size(array->dtype) == 1 ? '|' : '<', type_code(array->dtype).text,
                  contents->fortran ? "True" : "False");
    for (unsigned axis = 0; axis < array->rank; axis++)
        at += sprintf(at, "%s%" PRIu64, axis ? ", " : "", array->shape[axis]);
    at += sprintf(at, "%s), }", array->rank == 1 ? "," : "");

    const int start = LENGTH_AT + 2;
    int length = roundup(start + (int)(at - literal) + 1, ALIGNMENT) - start;
    return fprintf(stream, MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff, length >> 8, length - 1,
                   literal) > 0;
}

const struct format format_npy = {".npy", false, recognises, header_size, parse, print};
