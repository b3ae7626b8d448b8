/* gpu-sum add. It checks the inputs (plan.c), and then sums them a slab at a time (shard_sum.c,
 * slab.c), on workers or in this process (backend.c). The result is a file or a folder that gets
 * its name only when it is whole (destination.c). */
#include "client/cli/add/destination.h"
#include "client/cli/add/options.h"
#include "client/cli/add/reorder.h"
#include "client/cli/add/shard_sum.h"
#include "client/cli/add/summary.h"

static gpusum_status check_inputs_unchanged(const struct plan *plan, gpusum_error *err)
{
    for (unsigned i = 0; i < plan->count; i++)
        if (operand_check_unchanged(&plan->operands[i], err))
            return GPUSUM_SYSTEM;
    return GPUSUM_OK;
}

static gpusum_status write_shards(const struct plan *plan, const struct backend *backend,
                                  struct destination *destination, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i < plan->shard_count; i++) {
        const struct shard *shard = &plan->shards[i];
        struct output *output;
        status = destination_shard(destination, i, &output, err);
        if (!status)
            status = output_write(output, shard->header, 0, shard->header_size, err);
        if (!status)
            status = shard_sum_write(plan, shard, backend, output, err);
    }
    return status;
}

static gpusum_status write_sum(const struct plan *plan, const struct cli_worker *worker,
                               gpusum_error *err)
{
    struct destination destination;
    struct backend backend = {0};
    gpusum_status status = destination_open(&destination, plan, err);
    if (!status)
        status = backend_open(&backend, worker, err);
    if (!status)
        status = reorder_inputs(plan, err);
    if (!status)
        status = write_shards(plan, &backend, &destination, err);
    backend_close(&backend);
    /* A change to an input is also the likely cause of a fault in the data. */
    if ((!status || status == GPUSUM_INVALID || status == GPUSUM_RANGE) &&
        check_inputs_unchanged(plan, err))
        status = GPUSUM_SYSTEM;
    if (!status)
        status = destination_commit(&destination, err);
    if (!status)
        summary_print(plan, &destination.left_out, stderr);
    destination_close(&destination);
    return status;
}

int command_add(int argc, char **argv)
{
    struct add_options options;
    add_options_parse(&options, argc, argv);
    struct plan plan;
    gpusum_error err;
    gpusum_status status = plan_make(&plan, &options.request, &err);
    if (!status)
        status = write_sum(&plan, &options.worker, &err);
    if (!status && options.request.verify)
        fputs("verified: every summed element equals the local sum\n", stderr);
    int code = cli_finish(status, &err);
    if (!status || plan.refused_differences) {
        differences_print_lists(&plan.differences, stderr);
        differences_print_advice(&plan.differences, stderr);
    }
    plan_free(&plan);
    add_options_free(&options);
    return code;
}
