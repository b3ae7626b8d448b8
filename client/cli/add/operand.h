/* One input as the user named it: a file, or a model's folder with any number of shards. Either way
 * it is one set of tensors, whose offsets count through the data of all its files. */
#ifndef CLIENT_CLI_ADD_OPERAND_H
#define CLIENT_CLI_ADD_OPERAND_H

#include "client/cli/add/input.h"
#include "client/cli/add/model_folder.h"
#include "model/metadata.h"

enum { OPERAND_OFFSET_BITS = 56 };

struct operand_file {
    struct input input;
    char *path;     /* of a shard; else NULL */
    uint64_t start; /* the operand's offset of its data */
};

struct operand {
    const char *label;
    const struct format *format;
    struct model_folder folder; /* zeroed for a plain file */
    struct operand_file *files;
    unsigned file_count;
};

/* Opens its files and reads their headers. Metadata on which shards disagree goes to `dropped`. The
 * caller closes the operand and frees `contents`, after a failure too. */
gpusum_status operand_open(struct operand *operand, struct contents *contents, const char *path,
                           struct declaration declared, struct dropped_metadata *dropped,
                           gpusum_error *err);

void operand_close(struct operand *operand);

/* As input_read, for bytes of one tensor or of several whose offsets follow on. */
gpusum_status operand_read(const struct operand *operand, void *to, uint64_t offset, size_t bytes,
                           gpusum_type scalar, gpusum_error *err);

/* Whether `file` is one of its files. */
bool operand_has(const struct operand *operand, const struct stat *file);

/* As input_check_unchanged. */
gpusum_status operand_check_unchanged(const struct operand *operand, gpusum_error *err);

#endif
