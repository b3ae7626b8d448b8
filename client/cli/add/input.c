#include "client/cli/add/input.h"

#include <byteswap.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/add/changes.h"
#include "common/error.h"

enum { MAX_LABEL = 160 };

/* Descriptors to leave for the library and the output. Inputs that would use them are closed, and
 * opened again for each read. */
enum { SPARE_DESCRIPTORS = 384 };

/* Opening a pipe would wait for a writer. Regular files ignore O_NONBLOCK. */
enum { OPEN_FLAGS = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

static gpusum_status read_exactly(int fd, void *to, uint64_t offset, size_t bytes,
                                  gpusum_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(fd, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got < 0)
            return FAIL(err, GPUSUM_SYSTEM, "cannot read: %m");
        if (got == 0)
            return FAIL(err, GPUSUM_SYSTEM, "the file shrank while it was being read");
        done += (size_t)got;
    }
    return GPUSUM_OK;
}

static gpusum_status open_regular(struct input *input, gpusum_error *err)
{
    input->fd = open(input->path, OPEN_FLAGS);
    if (input->fd < 0 || fstat(input->fd, &input->seen) != 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot open: %m");
    mode_t mode = input->seen.st_mode;
    if (!S_ISREG(mode))
        return FAIL(err, GPUSUM_INVALID, "is a %s, and an input must be a regular file",
                    S_ISDIR(mode)    ? "directory"
                    : S_ISFIFO(mode) ? "pipe"
                                     : "device");
    if (!changes_watch(input->fd, &input->seen))
        return FAIL(err, GPUSUM_SYSTEM, "cannot open: %m");
    return GPUSUM_OK;
}

static gpusum_status parse_header(struct input *input, struct contents *contents,
                                  const struct file_facts *file, gpusum_error *err)
{
    gpusum_status status = format_measure(input->format, file, &input->header_size, err);
    if (status)
        return status;
    char *header = malloc(input->header_size + 1);
    if (!header)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    status = read_exactly(input->fd, header, 0, input->header_size, err);
    if (!status)
        status = input->format->parse(contents, file, header, input->header_size, err);
    free(header);
    return status;
}

static bool read_signature(const void *input, void *to, uint64_t offset, size_t bytes)
{
    return read_exactly(((const struct input *)input)->fd, to, offset, bytes, nullptr) == GPUSUM_OK;
}

static gpusum_status read_contents(struct input *input, struct contents *contents,
                                   struct declaration declared, gpusum_error *err)
{
    struct file_facts file = {
        .size = (uint64_t)input->seen.st_size,
        .declared = declared,
        .read = read_signature,
        .source = input,
    };
    gpusum_status status = read_exactly(input->fd, file.lead, 0, MIN(file.size, FORMAT_LEAD), err);
    if (!status)
        status = format_detect(&input->format, input->path, &file, err);
    if (status)
        return status;
    status = parse_header(input, contents, &file, err);

    /* Raw data can start as a .safetensors file does. If the header names no tensor, try raw. */
    if (status && status != GPUSUM_SYSTEM && input->format == &format_safetensors &&
        contents->count == 0 && format_check_raw(input->path, &file, nullptr) == GPUSUM_OK) {
        contents_free(contents);
        input->format = &format_raw;
        status = parse_header(input, contents, &file, err);
    }
    return status;
}

static gpusum_status check_declared(const struct contents *contents, gpusum_type declared,
                                    gpusum_error *err)
{
    for (size_t i = 0; declared && i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        if (!dtype_equal(tensor->dtype, (struct dtype){declared, GPUSUM_REAL}))
            return FAIL(err, GPUSUM_INVALID,
                        "%s has the type %s, but --dtype says %s; --out-dtype sets the result's",
                        tensor_phrase(tensor).text, dtype_name(tensor->dtype), type_name(declared));
    }
    return GPUSUM_OK;
}

const char *input_label(const char *path)
{
    size_t length = strlen(path);
    return path + length - MIN(length, MAX_LABEL);
}

gpusum_status input_open_plain(struct input *input, const char *path, gpusum_error *err)
{
    *input = (struct input){.path = path, .label = input_label(path)};
    return input_prefix_error(input->label, open_regular(input, err), err);
}

static gpusum_status read_text(char **text, size_t size, int fd, gpusum_error *err)
{
    if (size > FORMAT_MAX_HEADER)
        return FAIL(err, GPUSUM_LIMIT, "has %zu bytes; the limit is %zu MiB", size,
                    FORMAT_MAX_HEADER / MIB);
    *text = calloc(size + 1, 1);
    return *text ? read_exactly(fd, *text, 0, size, err)
                 : FAIL(err, GPUSUM_SYSTEM, "out of memory");
}

gpusum_status input_read_text(char **text, size_t *size, const char *path, gpusum_error *err)
{
    struct input input;
    gpusum_status status = input_open_plain(&input, path, err);
    *text = nullptr;
    *size = (size_t)input.seen.st_size;
    if (!status)
        status = input_prefix_error(input.label, read_text(text, *size, input.fd, err), err);
    input_close(&input);
    return status;
}

gpusum_status input_open(struct input *input, struct contents *contents, const char *path,
                         struct declaration declared, gpusum_error *err)
{
    gpusum_status status = input_open_plain(input, path, err);
    if (status)
        return status;
    status = read_contents(input, contents, declared, err);
    if (!status)
        status = check_declared(contents, declared.type, err);
    input->big_endian = contents->big_endian;
    input->fortran = contents->fortran;
    if (!status && !input->format->named)
        input->form = contents->tensors->dtype.form;
    if (input->fd >= sysconf(_SC_OPEN_MAX) - SPARE_DESCRIPTORS)
        input_close(input);
    return input_prefix_error(input->label, status, err);
}

void input_close(struct input *input)
{
    close_if_open(input->fd);
    input->fd = -1;
    free(input->reordered);
    input->reordered = nullptr;
}

#define SWAP_EACH(bits, data, bytes)                                                               \
    for (size_t at = 0; at < (bytes); at += (bits) / 8) {                                          \
        uint##bits##_t word;                                                                       \
        memcpy(&word, (data) + at, sizeof word);                                                   \
        word = bswap_##bits(word);                                                                 \
        memcpy((data) + at, &word, sizeof word);                                                   \
    }

static void swap_bytes(unsigned char *data, size_t bytes, size_t scalar_size)
{
    if (scalar_size == 2)
        SWAP_EACH(16, data, bytes)
    else if (scalar_size == 4)
        SWAP_EACH(32, data, bytes)
    else if (scalar_size == 8)
        SWAP_EACH(64, data, bytes)
}

static gpusum_status check_unchanged(const struct input *input, int fd, gpusum_error *err)
{
    if (changes_found(fd, &input->seen))
        return FAIL(err, GPUSUM_SYSTEM,
                    "the file changed while it was being read, in its data, name, links or "
                    "permissions");
    return GPUSUM_OK;
}

/* For an input that is not kept open. By now its name may lead to another file. */
static gpusum_status reopen_and_read(const struct input *input, void *to, uint64_t offset,
                                     size_t bytes, gpusum_error *err)
{
    int fd = open(input->path, OPEN_FLAGS);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot open: %m");
    gpusum_status status = read_exactly(fd, to, offset, bytes, err);
    if (!status)
        status = check_unchanged(input, fd, err);
    close(fd);
    return status;
}

static gpusum_status read_scalars(const struct input *input, unsigned char *to, uint64_t offset,
                                  size_t bytes, gpusum_type scalar, gpusum_error *err)
{
    offset += input->header_size;
    gpusum_status status = input->fd >= 0 ? read_exactly(input->fd, to, offset, bytes, err)
                                          : reopen_and_read(input, to, offset, bytes, err);
    if (status)
        return input_prefix_error(input->label, status, err);
    if (input->big_endian)
        swap_bytes(to, bytes, type_size(scalar));
    if (input->form == GPUSUM_BOOL)
        for (size_t i = 0; i < bytes; i++)
            to[i] = to[i] != 0;
    return GPUSUM_OK;
}

/* Spreads the scalars of `bytes` over twice as many, with a zero after each. */
static void add_imaginary_parts(unsigned char *data, size_t bytes, size_t size)
{
    for (size_t at = bytes; at > 0; at -= size) {
        memmove(data + 2 * (at - size), data + at - size, size);
        memset(data + 2 * at - size, 0, size);
    }
}

gpusum_status input_read(const struct input *input, void *to, uint64_t offset, size_t bytes,
                         gpusum_type scalar, gpusum_error *err)
{
    if (input->reordered) {
        memcpy(to, input->reordered + offset, bytes);
        return GPUSUM_OK;
    }
    if (!input->reads_as_complex)
        return read_scalars(input, to, offset, bytes, scalar, err);
    gpusum_status status = read_scalars(input, to, offset / 2, bytes / 2, scalar, err);
    if (!status)
        add_imaginary_parts(to, bytes / 2, type_size(scalar));
    return status;
}

gpusum_status input_check_unchanged(const struct input *input, gpusum_error *err)
{
    gpusum_status status = input->fd >= 0 ? check_unchanged(input, input->fd, err)
                                          : reopen_and_read(input, nullptr, 0, 0, err);
    return input_prefix_error(input->label, status, err);
}
