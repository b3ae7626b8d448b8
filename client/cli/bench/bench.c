/* gpu-sum bench. For each row it warms up, overwrites the results with wrong values, times the
 * sums, and then checks the results. */
#include "client/cli/bench/ranks.h"
#include "client/cli/info.h"
#include "client/cli/parallel.h"
#include "client/cli/transport.h"
#include "common/error.h"

struct bench {
    struct bench_options options;
    struct bench_client *clients;
    unsigned count;             /* of clients; with processes it is 1, which has every operand */
    const char *rank_transport; /* of the processes */

    /* The current run. */
    struct bench_work work;
    nanos duration;
    unsigned least_timings;
};

/* On the socket gpusum_alloc gives ordinary memory, and the figures of --shared would mislead. */
static gpusum_status find_transport(const struct bench *bench, const struct bench_client *client,
                                    enum cli_transport *transport, gpusum_error *err)
{
    if (bench->options.shared && bench->options.worker.endpoints.count > 1)
        return FAIL(err, GPUSUM_INVALID, "--shared needs one endpoint: several share no blocks");
    gpusum_status status = cli_transport_of(client->library, transport, err);
    if (!status && bench->options.shared && *transport != CLI_SHARED_MEMORY)
        return FAIL(err, GPUSUM_INVALID,
                    "--shared needs the shared_memory transport, but this client is on the socket; "
                    "name one worker on this host, by loopback or ipc, and leave "
                    "GPUSUM_SOCKET_ONLY unset");
    return status;
}

/* The ranks make their own clients. This one only learns the transport, and is closed before they
 * are forked. */
static gpusum_status prepare_ranks(struct bench *bench, gpusum_error *err)
{
    const struct bench_options *options = &bench->options;
    struct bench_client *client = bench->clients;
    enum cli_transport transport = CLI_SOCKET;
    gpusum_status status = cli_connect(&client->library, &options->worker, err);
    if (!status)
        status = find_transport(bench, client, &transport, err);
    bench->rank_transport = cli_transport_name(transport);
    gpusum_close(client->library);
    client->library = nullptr;
    return status ? status
                  : bench_arrays_create(&client->arrays, nullptr, options->operands,
                                        options->largest_size, 0, err);
}

static gpusum_status open_clients(struct bench *bench, gpusum_error *err)
{
    const struct bench_options *options = &bench->options;
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i < bench->count; i++) {
        struct bench_client *client = &bench->clients[i];
        enum cli_transport transport;
        if (!options->local)
            status = cli_connect(&client->library, &options->worker, err);
        if (!status && options->shared)
            status = find_transport(bench, client, &transport, err);
        if (!status)
            status = bench_arrays_create(
                &client->arrays, options->shared ? client->library : nullptr, options->operands,
                bench_depth(options) * options->largest_size, options->offset, err);
    }
    return status;
}

/* Applies `pass` to every client's arrays, as far as sums of `size` reach. */
static gpusum_status each_arrays(const struct bench *bench, bench_pass *pass, size_t size,
                                 gpusum_error *err)
{
    size_t depth = bench->options.push ? 1 : bench->work.depth; /* a batch pushes one array */
    gpusum_status status = GPUSUM_OK;
    for (unsigned i = 0; !status && i < bench->count; i++)
        status = pass(&bench->clients[i].arrays, &bench->work.spec, depth * size, err);
    return status;
}

static gpusum_status run_client(void *context, const struct parallel_step *step, gpusum_error *err)
{
    const struct bench *bench = context;
    return bench_client_run(&bench->clients[step->number], &bench->work, bench->duration,
                            bench->least_timings, err);
}

static gpusum_status run_clients(struct bench *bench, nanos duration, unsigned least_timings,
                                 gpusum_error *err)
{
    bench->duration = duration;
    bench->least_timings = least_timings;
    const struct parallel_loop loop = {
        .name = "bench client",
        .steps = bench->options.clients,
        .threads = bench->options.clients,
        .needs_all_threads = true,
        .run = run_client,
        .context = bench,
    };
    return parallel_run(&loop, err);
}

/* Some clients may be on the socket because the worker had no shared memory left for them. */
static gpusum_status name_transport(const struct bench *bench, const char **name, gpusum_error *err)
{
    enum cli_transport first = CLI_SOCKET, other;
    gpusum_status status = find_transport(bench, bench->clients, &first, err);
    *name = cli_transport_name(first);
    for (unsigned i = 1; !status && i < bench->count; i++) {
        status = find_transport(bench, &bench->clients[i], &other, err);
        if (other != first)
            *name = "mixed";
    }
    return status;
}

static gpusum_status run_timed(struct bench *bench, struct bench_observed *observed,
                               gpusum_error *err)
{
    const struct bench_options *options = &bench->options;
    gpusum_status status = GPUSUM_OK;
    if (!options->local)
        status = info_collect(&options->worker, &observed->before, err);

    nanos cpu_start = bench_cpu_time();
    if (!status)
        status = run_clients(bench, options->duration, LEAST_TIMINGS, err);
    observed->cpu_time = bench_cpu_time() - cpu_start;

    if (!status && !options->local)
        status = info_collect(&options->worker, &observed->after, err);
    if (!status && !options->local)
        status = name_transport(bench, &observed->transport, err);
    return status;
}

static gpusum_status run_sums(struct bench *bench, struct bench_observed *observed,
                              gpusum_error *err)
{
    gpusum_status status = run_clients(bench, bench->options.duration / WARM_UP_SHARE, 1, err);
    if (!status)
        status = each_arrays(bench, bench_arrays_poison, bench->work.size, err);
    if (!status)
        status = run_timed(bench, observed, err);
    if (!status)
        status = each_arrays(bench, bench_arrays_verify, bench->work.size, err);
    if (!status)
        status = bench_report_row(&bench->options, &bench->work, bench->clients, observed, err);
    return status;
}

static gpusum_status run_row(struct bench *bench, gpusum_error *err)
{
    const struct bench_options *options = &bench->options;
    struct bench_observed observed = {
        .transport = bench_has_processes(options) ? bench->rank_transport : "none"};
    gpusum_status status =
        bench_has_processes(options)
            ? bench_ranks(options, &bench->work, &bench->clients->arrays, &observed, err)
            : run_sums(bench, &observed, err);
    json_decref(observed.before);
    json_decref(observed.after);
    return status;
}

static gpusum_status run_type(struct bench *bench, gpusum_type type, gpusum_error *err)
{
    const struct bench_options *options = &bench->options;
    bench->work = (struct bench_work){
        .spec = {.type = type,
                 .out_type = type,
                 .overflow = bench_overflow(type, options->operands),
                 .operands = options->operands,
                 .mean = options->mean},
        .depth = bench_depth(options),
        .batch = options->batch > 0,
    };
    gpusum_status status = each_arrays(bench, bench_arrays_fill, options->largest_size, err);
    for (size_t i = 0; !status && i < options->size_count; i++) {
        bench->work.size = options->sizes[i];
        status = run_row(bench, err);
    }
    return status;
}

int command_bench(int argc, char **argv)
{
    struct bench bench = {0};
    bench_parse_options(argc, argv, &bench.options);
    gpusum_error err;
    bench.count = bench_has_processes(&bench.options) ? 1 : bench.options.clients;
    bench.clients = calloc(bench.count, sizeof *bench.clients);
    if (!bench.clients)
        return cli_finish(FAIL(&err, GPUSUM_SYSTEM, "out of memory"), &err);

    gpusum_status status = bench_has_processes(&bench.options) ? prepare_ranks(&bench, &err)
                                                               : open_clients(&bench, &err);
    if (!status)
        bench_report_heading(&bench.options);
    for (size_t i = 0; !status && i < bench.options.type_count; i++)
        status = run_type(&bench, bench.options.types[i], &err);

    for (unsigned i = 0; i < bench.count; i++)
        bench_client_close(&bench.clients[i]);
    free(bench.clients);
    return cli_finish(status, &err);
}
