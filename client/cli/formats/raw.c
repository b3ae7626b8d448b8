/* Raw files: one little-endian vector of the declared type, with no header. */
#include <inttypes.h>

#include "client/cli/formats/format.h"
#include "common/error.h"

static bool recognises(const struct file_facts *file)
{
    return file->declared.type != 0;
}

static uint64_t header_size(const struct file_facts *)
{
    return 0;
}

static gpusum_status parse(struct contents *contents, const struct file_facts *file, const char *,
                           size_t, gpusum_error *err)
{
    if (file->size % type_size(file->declared.type))
        return FAIL(err, GPUSUM_INVALID,
                    "cut off, or of another type: %" PRIu64 " bytes are not a whole number of %s",
                    file->size, type_name(file->declared.type));
    if (contents_init(contents, 1, err))
        return GPUSUM_SYSTEM;
    contents->tensors->dtype.scalar = file->declared.type;
    uint64_t length = file->size / type_size(file->declared.type);
    return tensor_set_shape(contents->tensors, &length, 1, err);
}

static bool print(const struct contents *, FILE *)
{
    return true;
}

const struct format format_raw = {"raw", false, recognises, header_size, parse, print};
