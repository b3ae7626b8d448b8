/* Cuts a shard of the result into sections, and sections into slabs.
 *
 * A section is what one thread writes at once. Its ends are round offsets in the output file, so no
 * two threads share a page of it. A slab is what the thread reads and sums at once, in the size
 * that suits the backend. It ends early where its section or its run of tensors does. */
#ifndef CLIENT_CLI_ADD_CUTTING_H
#define CLIENT_CLI_ADD_CUTTING_H

#include "client/cli/add/slab.h"

struct cutting {
    const struct plan *plan;
    const struct shard *shard;
    uint64_t input_bytes; /* of all the operands */
    unsigned threads;     /* the most that are worth starting */
    size_t sections;
    size_t section_bytes; /* of a full section: a power of two */
    size_t operand_bytes; /* the most of one operand in a slab */
    size_t slab_bytes;    /* the room that a slab needs */
};

/* In bytes, in the result's data. */
struct section {
    uint64_t start, end;
};

/* The shard is not empty. */
void cutting_make(struct cutting *cutting, const struct plan *plan, const struct shard *shard,
                  const struct backend *backend);

struct section cutting_section(const struct cutting *cutting, size_t number);

/* Sets the `tensor`, `offset` and `count` of the first slab of `rest`. */
void cutting_slab(const struct cutting *cutting, struct section rest, struct slab *slab);

#endif
