/* What the fuzzers of file formats share. The input is a whole file. */
#ifndef TESTS_FUZZ_FORMATS_H
#define TESTS_FUZZ_FORMATS_H

#include <string.h>

#include "client/cli/formats/format.h"
#include "tests/fuzz/fuzz.h"

/* A file's bytes, of which only the first `known` are at hand. */
struct source {
    const unsigned char *data;
    size_t known, size;
};

static inline bool read_source(const void *context, void *to, uint64_t offset, size_t bytes)
{
    const struct source *source = context;
    REQUIRE(offset <= source->size && bytes <= source->size - offset);
    if (offset + bytes > source->known)
        return false;
    memcpy(to, source->data + offset, bytes);
    return true;
}

static inline struct file_facts facts_of(const struct source *source)
{
    struct file_facts file = {
        .size = source->size, .declared.type = GPUSUM_BF16, .read = read_source, .source = source};
    memcpy(file.lead, source->data, MIN(source->known, FORMAT_LEAD));
    return file;
}

/* Reads the header as the command does, and leaves its size in `header_size`. */
static inline bool parse_file(const struct format *format, struct contents *contents,
                              struct source source, size_t *header_size)
{
    const struct file_facts file = facts_of(&source);
    const struct format *found;
    gpusum_error err = {0};
    if (!format_detect(&found, format->name, &file, &err) && found != format)
        return false;
    if (!err.status && !format_measure(format, &file, header_size, &err)) {
        char *header = malloc(*header_size); /* of its own, so that reading past it is caught */
        memcpy(header, source.data, *header_size);
        gpusum_status status = format->parse(contents, &file, header, *header_size, &err);
        REQUIRE(status == err.status);
        free(header);
    }
    REQUIRE(!err.status || err.message[0]);
    return !err.status;
}

static inline void check_bounds(const struct contents *contents, uint64_t data_size)
{
    uint64_t end = 0;
    for (size_t i = 0; i < contents->count; i++) {
        const struct tensor *tensor = &contents->tensors[i];
        REQUIRE(tensor->offset <= data_size && tensor_bytes(tensor) <= data_size - tensor->offset);
        if (tensor->count) {
            REQUIRE(tensor->offset >= end);
            end = tensor->offset + tensor_bytes(tensor);
        }
    }
}

static inline void check_same(const struct contents *first, const struct contents *second)
{
    REQUIRE(first->count == second->count && first->fortran == second->fortran);
    REQUIRE(first->metadata ? json_equal(first->metadata, second->metadata) : !second->metadata);
    for (size_t i = 0; i < first->count; i++) {
        const struct tensor *a = &first->tensors[i], *b = &second->tensors[i];
        REQUIRE(dtype_equal(a->dtype, b->dtype) && a->offset == b->offset &&
                tensor_same_shape(a, b));
        REQUIRE(!a->name || strcmp(a->name, b->name) == 0);
    }
}

/* What is accepted lies within the file, and reads the same once printed. */
static inline int fuzz_format(const struct format *format, const uint8_t *data, size_t size)
{
    struct contents first = {0}, second = {0};
    size_t header_size;
    if (parse_file(format, &first, (struct source){data, size, size}, &header_size)) {
        check_bounds(&first, size - header_size);
        char *printed;
        size_t printed_size, read_size;
        FILE *stream = open_memstream(&printed, &printed_size);
        REQUIRE(format->print(&first, stream) && fclose(stream) == 0 && printed_size % 8 == 0);
        struct source again = {(unsigned char *)printed, printed_size,
                               printed_size + size - header_size};
        REQUIRE(parse_file(format, &second, again, &read_size));
        REQUIRE(read_size == printed_size);
        check_same(&first, &second);
        free(printed);
    }
    contents_free(&first);
    contents_free(&second);
    return 0;
}

#endif
