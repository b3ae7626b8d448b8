/* One input file. It is read with pread and never mapped, so one that shrinks gives a message
 * rather than SIGBUS, and its pages do not count as resident. Any number of threads may read. */
#ifndef CLIENT_CLI_ADD_INPUT_H
#define CLIENT_CLI_ADD_INPUT_H

#include <sys/stat.h>

#include "client/cli/formats/format.h"
#include "common/error.h"

struct input {
    const char *path;
    const char *label;
    int fd;           /* or -1: each read opens the file again */
    struct stat seen; /* at the start */
    const struct format *format;
    size_t header_size;
    bool big_endian, fortran;
    gpusum_form form;         /* of its one array; GPUSUM_REAL if it has named tensors */
    bool reads_as_complex;    /* offsets and reads count a zero after each real number */
    unsigned char *reordered; /* the data, once reorder_input has moved it to memory; else NULL */
};

/* The path, or for a very long one its end, which leaves room in a message. */
const char *input_label(const char *path);

/* Returns `status`. If that is a failure, it first puts "LABEL: " before the message in `err`. */
static inline gpusum_status input_prefix_error(const char *label, gpusum_status status,
                                               gpusum_error *err)
{
    return status ? FAIL(err, status, "%s: %s", label, err->message) : GPUSUM_OK;
}

/* Opens a file and parses its header. The caller closes the input and frees `contents`, after a
 * failure too. */
gpusum_status input_open(struct input *input, struct contents *contents, const char *path,
                         struct declaration declared, gpusum_error *err);

/* Opens a file of any format, whose data then starts at its first byte. The caller closes the
 * input, after a failure too. */
gpusum_status input_open_plain(struct input *input, const char *path, gpusum_error *err);

/* Reads a whole file of up to FORMAT_MAX_HEADER bytes, and ends it with a zero byte. The caller
 * frees `*text`, after a failure too. */
gpusum_status input_read_text(char **text, size_t *size, const char *path, gpusum_error *err);

void input_close(struct input *input);

/* Reads scalars from `offset` bytes into the data, and makes them little-endian. An array's bools
 * become 0 or 1. */
gpusum_status input_read(const struct input *input, void *to, uint64_t offset, size_t bytes,
                         gpusum_type scalar, gpusum_error *err);

/* Fails if the file has been written since it was opened: the sum could mix old data and new. */
gpusum_status input_check_unchanged(const struct input *input, gpusum_error *err);

#endif
