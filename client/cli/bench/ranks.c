#include "client/cli/bench/ranks.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/cli/bench/pusher.h"
#include "client/cli/info.h"
#include "common/random.h"
#include "common/util.h"
#include "kernels/cpu.h"
#include "protocol/names.h"

/* The ranks write to this, in memory that they share with their parent. */
struct outcomes {
    atomic_bool failed;
    gpusum_error failure; /* the first; any other follows from it */
    _Atomic nanos cpu_time;
    struct bench_client ranks[];
};

struct row {
    const struct bench_options *options;
    const struct bench_work *work;
    const struct bench_arrays *arrays; /* every operand, and the right result */
    char name[32];
    struct outcomes *outcomes;
};

/* One process. Pushers are a group too, which keeps their rounds together. */
struct rank {
    const struct row *row;
    struct bench_client *client;
    gpusum_group *group;
    gpusum_job job;
    struct bench_pusher pusher;
};

/* Replaces `*value` with the mean of every rank's. */
static gpusum_status mean_of_ranks(const struct rank *rank, int64_t *value, gpusum_error *err)
{
    const gpusum_job job = {.type = GPUSUM_I64, .count = 1, .a = value, .out = value, .mean = true};
    return gpusum_all_reduce(rank->group, &job, err);
}

/* Returns once every rank has called it. */
static gpusum_status await_ranks(const struct rank *rank, gpusum_error *err)
{
    return mean_of_ranks(rank, &(int64_t){0}, err);
}

static gpusum_status run_round(struct rank *rank, gpusum_error *err)
{
    if (!rank->row->options->push)
        return gpusum_all_reduce(rank->group, &rank->job, err);
    return bench_push_round(&rank->pusher, err) ? err->status : await_ranks(rank, err);
}

static gpusum_status repeat(struct rank *rank, uint64_t rounds, gpusum_error *err)
{
    struct bench_client *self = rank->client;
    gpusum_status status = GPUSUM_OK;
    self->times.seen = self->times.kept = 0;
    self->sums = rounds * rank->row->work->depth;
    for (self->start = self->end = clock_now(); !status && rounds--;) {
        nanos start = self->end;
        status = run_round(rank, err);
        self->end = clock_now();
        bench_record(&self->times, self->end - start);
    }
    return status;
}

/* All ranks must stop together, so they agree on how many rounds will take `duration`. */
static gpusum_status warm_up(struct rank *rank, nanos duration, uint64_t *rounds, gpusum_error *err)
{
    for (uint64_t tried = 1;; tried *= 2) {
        if (repeat(rank, tried, err))
            return err->status;
        nanos took = rank->client->end - rank->client->start;
        if (mean_of_ranks(rank, &took, err))
            return err->status;
        if (tried > 1 && took >= duration / WARM_UP_SHARE / 2) {
            *rounds =
                MAX((uint64_t)((double)tried * seconds(duration) / seconds(took)), LEAST_TIMINGS);
            return GPUSUM_OK;
        }
    }
}

static gpusum_status time_rounds(struct rank *rank, gpusum_error *err)
{
    const struct row *row = rank->row;
    uint64_t rounds = 0;
    if (warm_up(rank, row->options->duration, &rounds, err) ||
        bench_arrays_poison(&rank->client->arrays, &(struct sum_spec){.operands = 1},
                            row->work->size, err) ||
        await_ranks(rank, err))
        return err->status;
    row->outcomes->cpu_time -= bench_cpu_time();
    gpusum_status status = repeat(rank, rounds, err);
    row->outcomes->cpu_time += bench_cpu_time();
    return status;
}

/* The first rank also creates the total, checks it, and drops it. */
static gpusum_status run_pusher(struct rank *rank, bool first, gpusum_error *err)
{
    const struct row *row = rank->row;
    gpusum_client *library = rank->client->library;
    struct bench_pusher *pusher = &rank->pusher;
    *pusher = (struct bench_pusher){library, row->work, .data = (void *)rank->job.a};
    if (first && gpusum_total_create(library, row->name, &pusher->total, err))
        return err->status;
    bool failed = await_ranks(rank, err) ||
                  (!first && gpusum_total_open(library, row->name, &pusher->total, err)) ||
                  time_rounds(rank, err) || (first && bench_push_verify(pusher, row->arrays, err));
    if (first)
        gpusum_total_drop(library, row->name, nullptr);
    return failed ? err->status : GPUSUM_OK;
}

static gpusum_status run_rank(const struct row *row, unsigned number, gpusum_error *err)
{
    const struct bench_options *options = row->options;
    const struct sum_spec *spec = &row->work->spec;
    struct bench_client *self = &row->outcomes->ranks[number];
    struct rank rank = {row, .client = self};
    size_t size = row->work->size;
    if (cli_connect(&self->library, &options->worker, err) ||
        bench_arrays_create(&self->arrays, options->shared ? self->library : nullptr, 1, size,
                            options->offset, err) ||
        gpusum_group_join(self->library, row->name, number, spec->operands, &rank.group, err))
        return err->status;
    rank.job = (gpusum_job){
        .type = spec->type,
        .count = size / type_size(spec->type),
        .a = memcpy(bench_array(&self->arrays, 0), bench_array(row->arrays, number), size),
        .out = bench_array(&self->arrays, 1),
        .mean = spec->mean,
        .overflow = spec->overflow,
    };
    if (options->push)
        return run_pusher(&rank, number == 0, err);
    if (time_rounds(&rank, err))
        return err->status;
    if (memcmp(rank.job.out, bench_array(row->arrays, spec->operands), size) != 0)
        return FAIL(err, GPUSUM_PROTOCOL, "wrong result: it differs from the local sum");
    return GPUSUM_OK;
}

static void note_failure(struct outcomes *outcomes, unsigned rank, const gpusum_error *err)
{
    if (!atomic_exchange(&outcomes->failed, true))
        error_set(&outcomes->failure, err->status, "rank %u: %s", rank, err->message);
}

static gpusum_status run_ranks(const struct row *row, gpusum_error *err)
{
    for (unsigned rank = 0; rank < row->options->clients; rank++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (run_rank(row, rank, err))
                note_failure(row->outcomes, rank, err);
            bench_client_close(&row->outcomes->ranks[rank]);
            _exit(EXIT_SUCCESS);
        }
        if (child < 0) {
            error_set(err, GPUSUM_SYSTEM, "cannot start its process: %m");
            note_failure(row->outcomes, rank, err);
            break;
        }
    }
    bool all_exited = true;
    for (int how; wait(&how) > 0;)
        all_exited &= how == 0;
    if (!all_exited)
        return FAIL(err, GPUSUM_SYSTEM, "the process of a rank was killed");
    *err = row->outcomes->failure;
    return err->status;
}

static void sum_locally(const struct bench_work *work, const struct bench_arrays *arrays)
{
    const struct sum_spec *spec = &work->spec;
    const void *operands[GPUSUM_MAX_OPERANDS];
    for (unsigned i = 0; i < spec->operands; i++)
        operands[i] = bench_array(arrays, i);
    cpu_sum(spec, operands, bench_array(arrays, spec->operands), work->size / type_size(spec->type),
            CPU_STORE_CACHED);
}

gpusum_status bench_ranks(const struct bench_options *options, const struct bench_work *work,
                          const struct bench_arrays *arrays, struct bench_observed *observed,
                          gpusum_error *err)
{
    unsigned long long number;
    if (random_fill(&number, sizeof number, err))
        return GPUSUM_SYSTEM;
    size_t size = sizeof(struct outcomes) + options->clients * sizeof(struct bench_client);
    struct row row = {
        options, work, arrays,
        .outcomes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (row.outcomes == MAP_FAILED)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    snprintf(row.name, sizeof row.name, "bench-%llx", number);
    if (options->all_reduce)
        sum_locally(work, arrays);

    gpusum_status status = info_collect(&options->worker, &observed->before, err);
    if (!status)
        status = run_ranks(&row, err);
    if (!status)
        status = info_collect(&options->worker, &observed->after, err);
    observed->cpu_time = row.outcomes->cpu_time;
    if (!status)
        status = bench_report_row(options, work, row.outcomes->ranks, observed, err);
    munmap(row.outcomes, size);
    return status;
}
