/* A request's operands and then any result, wherever each of them is. */
#ifndef SERVICE_OPERATIONS_ARRAYS_H
#define SERVICE_OPERATIONS_ARRAYS_H

#include "service/operations/operations.h"

/* Its owner provides the two tables, with an entry for each array. `blocks` starts zeroed. */
struct request_arrays {
    struct operations *operations;
    struct request *request;
    struct array *items;
    struct block **blocks; /* that each is in, or NULL */

    unsigned operands;
    size_t result_bytes;
};

/* Finds the arrays, and holds their blocks until the answer. After a failure it holds none. */
gpusum_status arrays_find(struct request_arrays *arrays, const struct wire_request *wire,
                          gpusum_error *err);

/* Lets go of the blocks, and replies with the result or with `failure` if that is not NULL. After
 * GPUSUM_DEVICE the blocks stay held, since a GPU may still be using them. */
void arrays_answer(struct request_arrays *arrays, const gpusum_error *failure);

/* The same for a request that has succeeded, with another body in place of its result. */
void arrays_answer_with(struct request_arrays *arrays, struct reply reply);

#endif
