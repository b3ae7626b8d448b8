/* Matches the inputs' tensors and lays out the result, before any data is read. */
#ifndef CLIENT_CLI_ADD_PLAN_H
#define CLIENT_CLI_ADD_PLAN_H

#include "client/cli/add/differences.h"
#include "client/cli/add/operand.h"

/* Where an operand has one of the result's tensors, and in what scalar type. */
struct source {
    uint64_t offset : OPERAND_OFFSET_BITS;
    gpusum_type type : 64 - OPERAND_OFFSET_BITS;
};

/* How one of the result's tensors is made. A run is a series of neighbouring tensors that are made
 * alike, from the same types. It is summed as one long array, however many tensors it holds. */
struct method {
    bool first_only;    /* taken from the first operand alone, by --missing copy */
    gpusum_type widest; /* of its sources */
    uint64_t run_end;   /* in the result's data */
};

/* One file of the result. */
struct shard {
    size_t first, count;  /* tensors */
    uint64_t start, size; /* in the result's data */
    char *header;
    size_t header_size;
};

/* The result's data is that of all its shards, end to end. */
struct plan {
    const struct add_request *request;
    struct operand *operands;
    struct source **sources; /* a table for each operand, which may be that of the one before */
    unsigned count;

    uint64_t *frames; /* how many each operand has: 1, but for --stack */
    uint64_t frame_count;
    bool in_batches; /* one sum may not hold all the frames */
    bool has_float_frames;
    double divisor; /* of a mean in batches */

    const struct format *format;
    bool makes_folder;
    struct contents result;
    struct method *methods; /* for each of the result's tensors */
    struct shard *shards;
    unsigned shard_count;

    struct model_policy policy;
    struct model_tensor *states; /* for each of the result's tensors; the sum writes to them */
    struct dropped_metadata dropped;
    struct differences differences;
    bool refused_differences; /* they are why plan_make failed */
};

/* Opens and checks every input. The caller frees the plan, after a failure too. */
gpusum_status plan_make(struct plan *plan, const struct add_request *request, gpusum_error *err);

void plan_free(struct plan *plan);

/* The one file of an operand that is an array. */
static inline struct input *plan_array_input(const struct plan *plan, unsigned operand)
{
    return &plan->operands[operand].files->input;
}

/* How many operands, from the first, go into the result's tensor `index`. */
static inline unsigned plan_operands_of(const struct plan *plan, size_t index)
{
    return plan->methods[index].first_only ? 1 : plan->count;
}

/* The index of the result's tensor that holds byte `offset` of the data. */
size_t plan_tensor_at(const struct plan *plan, uint64_t offset);

/* "element 7 (at [1, 2]) of tensor 'NAME'", for byte `offset` of the data. */
struct element_phrase plan_element_phrase(const struct plan *plan, uint64_t offset);

#endif
