#include "client/cli/add/backend.h"

#include <stdio.h>

#include "client/cli/add/probe.h"
#include "client/cli/transport.h"
#include "common/util.h"
#include "kernels/cpu.h"

static gpusum_status sum_in_process(const struct sum_spec *spec, const void *const *operands,
                                    void *out, size_t count, gpusum_error *err)
{
    uint64_t out_of_range = cpu_sum(spec, operands, out, count, CPU_STORE_CACHED);
    return out_of_range == SUM_IN_RANGE ? GPUSUM_OK : sum_range_error(spec, out_of_range, err);
}

static gpusum_status sum_on_workers(const struct backend *backend, const struct sum_spec *spec,
                                    const void *const *operands, void *out, size_t count,
                                    gpusum_error *err)
{
    gpusum_type types[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < spec->operands; i++)
        types[i] = sum_type_of(spec, i);
    const gpusum_job job = {
        .types = types,
        .out_type = spec->out_type,
        .count = count,
        .out = out,
        .operands = operands,
        .operand_count = spec->operands,
        .weights = spec->weights,
        .mean = spec->mean,
        .overflow = spec->overflow,
    };
    return gpusum_sum(backend->client, &job, err);
}

/* A slab stays in its core's cache between being read and being summed. */
static const struct backend in_process = {
    .name = "this process",
    .slab_bytes = 256 * KIB,
    .min_operand_bytes = 16 * KIB,
    .max_threads = 64,
    .bytes_worth_a_thread = MIB,
};

static const struct backend on_workers[] = {
    /* Larger slabs would spare round trips, but their block must be faulted in and pinned. */
    [CLI_SHARED_MEMORY] = {.name = "the worker",
                           .slab_bytes = 4 * MIB,
                           .min_operand_bytes = 32 * KIB,
                           .max_threads = 12,
                           .bytes_worth_a_thread = 32 * MIB,
                           .shares_blocks = true},
    /* Slabs are large, to make up for a slow round trip. */
    [CLI_SOCKET] = {.name = "the worker",
                    .slab_bytes = 4 * MIB,
                    .min_operand_bytes = 32 * KIB,
                    .max_threads = 12,
                    .bytes_worth_a_thread = MIB},
};

gpusum_status backend_open(struct backend *backend, const struct cli_worker *worker,
                           gpusum_error *err)
{
    const struct endpoint *first = worker->endpoints.items;
    if (!cli_names_endpoint(worker) && probe_finds_no_listener(first)) {
        fprintf(stderr, "no worker at %s; summing in this process\n", first->name);
        *backend = in_process;
        return GPUSUM_OK;
    }
    gpusum_client *client = nullptr;
    enum cli_transport transport = CLI_SOCKET;
    gpusum_status status = cli_connect(&client, worker, err);
    if (!status)
        status = cli_transport_of(client, &transport, err);
    *backend = on_workers[transport];
    backend->client = client;
    return status;
}

/* A lone operand is only scaled or converted, which is quicker than sending it to a worker. */
gpusum_status backend_sum(const struct backend *backend, const struct sum_spec *spec,
                          const void *const *operands, void *out, size_t count, gpusum_error *err)
{
    return backend->client && spec->operands > 1
               ? sum_on_workers(backend, spec, operands, out, count, err)
               : sum_in_process(spec, operands, out, count, err);
}

void backend_close(struct backend *backend)
{
    gpusum_close(backend->client);
}
