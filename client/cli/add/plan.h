/* Matches the inputs' tensors and lays out the result, before any data is read. */
#ifndef CLIENT_CLI_ADD_PLAN_H
#define CLIENT_CLI_ADD_PLAN_H

#include "client/cli/add/input.h"
#include "model/metadata.h"
#include "model/model.h"

struct add_request {
    char **paths;
    unsigned count;
    const char *out_path;
    struct declaration declared;
    gpusum_type out_type; /* or 0 */
    gpusum_overflow overflow;
    enum model_integers integers;
    const double *weights; /* one for each path, or NULL */
    bool mean, verify;
};

struct operand {
    struct input input;
    uint64_t *offsets; /* of each of the result's tensors; may be the array of the operand before */
};

/* The result's tensors lie end to end, the widest first so that all are aligned, and grouped by the
 * type that they are summed from. A group is then one long array, however many tensors it holds. */
struct plan {
    const struct add_request *request;
    struct operand *operands;
    unsigned count;

    const struct format *format;
    struct contents result;
    gpusum_type *sources; /* the operands' scalar type for each of the result's tensors */
    char *header;
    size_t header_size;
    uint64_t data_size;

    struct model_policy policy;
    struct model_tensor *states; /* for each of the result's tensors; the sum writes to them */
    struct dropped_metadata dropped;
};

/* Opens and checks every input. The caller frees the plan, after a failure too. */
gpusum_status plan_make(struct plan *plan, const struct add_request *request, gpusum_error *err);

void plan_free(struct plan *plan);

/* Whether --out-dtype applies to tensors of this type, if they can widen to it. */
bool plan_may_convert(const struct plan *plan, struct dtype dtype);

/* The index of the result's tensor that holds byte `offset` of the data. */
size_t plan_tensor_at(const struct plan *plan, uint64_t offset);

/* "element 7 (at [1, 2]) of tensor 'NAME'", for byte `offset` of the data. */
struct place {
    char text[3 * sizeof(struct phrase)];
} plan_place(const struct plan *plan, uint64_t offset);

#endif
