#include "client/cli/formats/format.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"

const struct format *format_of_name(const char *path)
{
    const char *ending = strrchr(path, '.');
    if (ending && strcasecmp(ending, format_npy.name) == 0)
        return &format_npy;
    if (ending && strcasecmp(ending, format_safetensors.name) == 0)
        return &format_safetensors;
    return NULL;
}

bool format_name_is_foreign(const char *path)
{
    static const char *const endings[] = {
        ".npz", ".gz",   ".zip", ".xz",   ".zst",  ".bz2", ".pt",   ".pth", ".pkl",  ".csv", ".tsv",
        ".txt", ".json", ".h5",  ".hdf5", ".gguf", ".mat", ".fits", ".tif", ".tiff", ".png"};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return true;
    return false;
}

/* What people mistake for a file that we read, or NULL. */
static const char *lookalike(const struct file_facts *file)
{
    static const struct {
        const char *magic, *what;
    } known[] = {
        {"PK\3\4", "a zip archive, such as an .npz file or a PyTorch checkpoint"},
        {"version https://", "a Git LFS pointer, whose data `git lfs pull` fetches"},
        {"\x1f\x8b", "compressed with gzip"},
        {"\x89HDF", "an HDF5 file"},
        {"GGUF", "a GGUF file"},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (memcmp(file->lead, known[i].magic, strlen(known[i].magic)) == 0)
            return known[i].what;
    return file->size == 0 ? "empty" : NULL;
}

static gpusum_status refuse(const struct format *promised, const char *path,
                            const struct file_facts *file, gpusum_error *err)
{
    const char *wanted = promised ? promised->name : ".npy or .safetensors";
    const char *what = lookalike(file);
    if (what)
        return FAIL(err, GPUSUM_INVALID, "not a %s file: it is %s", wanted, what);
    if (format_name_is_foreign(path))
        return FAIL(err, GPUSUM_INVALID, "not a %s file, and its ending says that it is not raw",
                    wanted);
    if (!promised)
        return FAIL(err, GPUSUM_INVALID, "not a %s file; raw files need --dtype", wanted);
    return FAIL(err, GPUSUM_INVALID, "not a %s file: it %s", wanted,
                file->size < FORMAT_LEAD ? "is cut off" : "does not start like one");
}

gpusum_status format_detect(const struct format **format, const char *path,
                            const struct file_facts *file, gpusum_error *err)
{
    const struct format *promised = format_of_name(path);
    if (format_npy.recognises(file))
        *format = &format_npy;
    else if (format_safetensors.recognises(file))
        *format = &format_safetensors;
    else if (format_raw.recognises(file) && !promised && !format_name_is_foreign(path))
        *format = &format_raw;
    else
        return refuse(promised, path, file, err);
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
