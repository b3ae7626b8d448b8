#include "client/cli/formats/format.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/formats/foreign.h"
#include "client/cli/memstream.h"
#include "common/error.h"

bool name_has_ending(const char *path, const char *ending)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

const struct format *format_of_name(const char *path)
{
    if (name_has_ending(path, format_npy.name))
        return &format_npy;
    if (name_has_ending(path, format_safetensors.name))
        return &format_safetensors;
    return nullptr;
}

static gpusum_status refuse_misnamed(const struct format *by_ending, const struct file_facts *file,
                                     gpusum_error *err)
{
    enum { SHORTEST_START = 16 };
    const char *what = file->size ? foreign_signature(file) : "empty";
    if (!what && file->size < SHORTEST_START)
        what = "cut off";
    return FAIL(err, GPUSUM_INVALID, "not a %s file: it %s%s", by_ending->name,
                what ? "is " : "does not start like one", what ? what : "");
}

gpusum_status format_check_raw(const char *path, const struct file_facts *file, gpusum_error *err)
{
    const struct format *by_ending = format_of_name(path);
    if (by_ending)
        return refuse_misnamed(by_ending, file, err);

    const bool typed = format_raw.recognises(file);
    const char *wanted = typed ? "raw" : ".npy or .safetensors";
    const char *advice = typed ? "; if it really holds only elements, give --raw" : "";
    const char *what = file->size || typed ? foreign_signature(file) : "empty";
    if (what)
        return FAIL(err, GPUSUM_INVALID, "not a %s file: it is %s%s", wanted, what, advice);
    if (foreign_name(path))
        return FAIL(err, GPUSUM_INVALID, "not a %s file: its ending is that of another format%s",
                    wanted, advice);
    if (!typed)
        return FAIL(err, GPUSUM_INVALID,
                    "not a %s file; raw files need --dtype, and must have no header", wanted);
    return GPUSUM_OK;
}

gpusum_status format_detect(const struct format **format, const char *path,
                            const struct file_facts *file, gpusum_error *err)
{
    *format = &format_raw;
    if (file->declared.raw)
        return GPUSUM_OK;
    if (format_npy.recognises(file))
        *format = &format_npy;
    else if (format_safetensors.recognises(file))
        *format = &format_safetensors;
    else
        return format_check_raw(path, file, err);
    return GPUSUM_OK;
}

gpusum_status format_measure(const struct format *format, const struct file_facts *file,
                             size_t *size, gpusum_error *err)
{
    uint64_t wanted = format->header_size(file);
    if (wanted > file->size)
        return FAIL(err, GPUSUM_INVALID,
                    "cut off: the file has %" PRIu64 " bytes, and its header alone needs %" PRIu64,
                    file->size, wanted);
    if (wanted > FORMAT_MAX_HEADER)
        return FAIL(err, GPUSUM_LIMIT, "the header has %" PRIu64 " bytes; the limit is %zu MiB",
                    wanted, FORMAT_MAX_HEADER / MIB);
    *size = wanted;
    return GPUSUM_OK;
}

gpusum_status format_header(const struct format *format, const struct contents *contents,
                            char **header, size_t *size, gpusum_error *err)
{
    FILE *stream = open_memstream(header, size);
    bool printed = stream && format->print(contents, stream);
    return memstream_close(stream, printed, err);
}
