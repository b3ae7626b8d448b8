/* File formats. A file is a header and then plain arrays, so a format is only its header. Nothing
 * here touches a file, and everything accepts any bytes. Messages leave out the file's name. */
#ifndef CLIENT_CLI_FORMATS_FORMAT_H
#define CLIENT_CLI_FORMATS_FORMAT_H

#include <stdio.h>

#include "client/cli/formats/tensor.h"
#include "common/util.h"

enum { FORMAT_LEAD = 1024 };
constexpr size_t FORMAT_MAX_HEADER = 32 * MIB;

/* What the user says of the inputs. */
struct declaration {
    gpusum_type type; /* or 0 */
    bool raw;         /* whatever their contents and names suggest; comes with a type */
};

/* What is known of a file before its header is read. */
struct file_facts {
    unsigned char lead[FORMAT_LEAD]; /* its first bytes, and zeros past its end */
    uint64_t size;
    struct declaration declared;

    /* Reads bytes that lie within `size`, for signatures that reach past the lead. */
    bool (*read)(const void *source, void *to, uint64_t offset, size_t bytes);
    const void *source;
};

struct format {
    const char *name; /* also the ending of file names */
    bool named;       /* holds any number of named tensors, rather than one array */

    bool (*recognises)(const struct file_facts *file);

    /* Where the data starts in a file that it recognises. */
    uint64_t (*header_size)(const struct file_facts *file);

    /* Takes the bytes that format_measure asked for. Afterwards the tensors lie within the file
     * and do not overlap. The caller frees `contents`, after a failure too. */
    gpusum_status (*parse)(struct contents *contents, const struct file_facts *file,
                           const char *header, size_t size, gpusum_error *err);

    /* Prints the header for little-endian contents, in a multiple of 8 bytes. False when out of
     * memory. */
    bool (*print)(const struct contents *contents, FILE *stream);
};

extern const struct format format_npy, format_safetensors, format_raw;

/* Whether `path` ends in `ending`, such as ".raw", in either case. */
bool name_has_ending(const char *path, const char *ending);

/* The format that the ending of `path` stands for, or NULL. */
const struct format *format_of_name(const char *path);

/* Tells a file's format by its first bytes, and by its name where those leave doubt. */
gpusum_status format_detect(const struct format **format, const char *path,
                            const struct file_facts *file, gpusum_error *err);

/* Succeeds if the file may be read as raw data: it has a declared type, and neither its signature
 * nor its name is that of another format. Otherwise says what it is. */
gpusum_status format_check_raw(const char *path, const struct file_facts *file, gpusum_error *err);

/* The size of the header, if the file holds all of it and it is within FORMAT_MAX_HEADER. */
gpusum_status format_measure(const struct format *format, const struct file_facts *file,
                             size_t *size, gpusum_error *err);

/* The header for `contents`, which the caller frees, after a failure too. */
gpusum_status format_header(const struct format *format, const struct contents *contents,
                            char **header, size_t *size, gpusum_error *err);

#endif
