/* The sum operation: finds a request's arrays, has the engine add them, and replies. */
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "service/operations/arrays.h"
#include "service/operations/work.h"

struct sum {
    struct work work;
    struct request_arrays arrays;
    struct array items[]; /* the weights, the table of blocks and the types follow */
};

static void answer(struct work *work, const gpusum_error *failure)
{
    struct sum *sum = CONTAINER_OF(work, struct sum, work);
    arrays_answer(&sum->arrays, failure);
    if (!failure || failure->status != GPUSUM_DEVICE)
        free(sum);
}

gpusum_status serve_sum(struct operations *operations, struct request *request,
                        const struct wire_request *wire, gpusum_error *err)
{
    unsigned count = wire->spec.operands;
    struct sum *sum = calloc(1, sizeof *sum + count * (sizeof(double) + sizeof(uint8_t)) +
                                    (count + 1) * (sizeof(struct array) + sizeof(struct block *)));
    if (!sum)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    double *weights = (double *)&sum->items[count + 1];
    sum->arrays = (struct request_arrays){operations, request, sum->items,
                                          .blocks = (struct block **)&weights[count]};
    if (arrays_find(&sum->arrays, wire, err)) {
        free(sum);
        return err->status;
    }
    sum->work = (struct work){{wire->spec, wire->count, sum->items, .out = sum->items[count]},
                              operations,
                              .done = answer};
    if (wire->spec.weights)
        sum->work.task.spec.weights = memcpy(weights, wire->spec.weights, count * sizeof *weights);
    if (wire->spec.types)
        sum->work.task.spec.types = memcpy(&sum->arrays.blocks[count + 1], wire->spec.types, count);
    work_start(&sum->work, &request->client->tasks);
    return GPUSUM_OK;
}
