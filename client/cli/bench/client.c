#include "client/cli/bench/client.h"

#include <stdlib.h>
#include <time.h>

#include "common/error.h"
#include "common/util.h"
#include "kernels/cpu.h"
#include "protocol/names.h"

#define COMPLETIONS 128 /* collected in one call */
/* A local sum that touches more is quicker past the caches. */
constexpr size_t CACHED_BYTES = 32 * MIB;

struct run {
    struct bench_client *client;
    const struct bench_work *work;
    nanos duration;
    unsigned least_timings;

    /* For each of the work's `depth` sums, whose index is its tag. */
    gpusum_job *jobs;
    const void **operands;
    nanos *started;
};

/* Reservoir sampling: every time seen is equally likely to be in the sample. */
void bench_record(struct bench_times *times, nanos time)
{
    size_t room = COUNT_OF(times->sample);
    uint64_t seen = ++times->seen;
    uint64_t place = times->kept < room ? times->kept++ : bench_random(seen) % seen;
    if (place < room)
        times->sample[place] = time;
}

nanos bench_cpu_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

static bool finished(const struct run *run, nanos now)
{
    const struct bench_client *client = run->client;
    return now - client->start >= run->duration && client->times.seen >= run->least_timings;
}

static const void **operands_of(const struct run *run, size_t tag)
{
    return &run->operands[tag * run->work->spec.operands];
}

static gpusum_job make_job(const struct run *run, size_t tag)
{
    const struct sum_spec *spec = &run->work->spec;
    size_t at = tag * run->work->size;
    const void **operands = operands_of(run, tag);
    for (unsigned i = 0; i < spec->operands; i++)
        operands[i] = bench_array(&run->client->arrays, i) + at;

    gpusum_job job = {
        .tag = tag,
        .type = spec->type,
        .count = run->work->size / type_size(spec->type),
        .out = bench_array(&run->client->arrays, spec->operands) + at,
        .mean = spec->mean,
        .overflow = spec->overflow,
    };
    if (spec->operands == 2) {
        job.a = operands[0];
        job.b = operands[1];
    } else {
        job.operands = operands;
        job.operand_count = spec->operands;
    }
    return job;
}

/* Waits for completions, and gives their tags. Any failed job fails the benchmark. */
static gpusum_status collect(gpusum_client *library, uint64_t tags[static COMPLETIONS],
                             size_t *count, gpusum_error *err)
{
    gpusum_completion done[COMPLETIONS];
    gpusum_status status = gpusum_wait(library, done, COMPLETIONS, count, -1, err);
    for (size_t i = 0; !status && i < *count; i++) {
        tags[i] = done[i].tag;
        status = done[i].error.status;
        if (status)
            *err = done[i].error;
    }
    return status;
}

gpusum_status bench_await(gpusum_client *library, size_t jobs, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    uint64_t tags[COMPLETIONS];
    for (size_t count = 0; !status && jobs > 0; jobs -= count)
        status = collect(library, tags, &count, err);
    return status;
}

static void add_locally(const struct run *run)
{
    const struct bench_work *work = run->work;
    bool large = work->depth * work->size * (work->spec.operands + 1) > CACHED_BYTES;
    for (size_t i = 0; i < work->depth; i++)
        cpu_sum(&work->spec, operands_of(run, i), run->jobs[i].out, run->jobs[i].count,
                large ? CPU_STORE_STREAMING : CPU_STORE_CACHED);
}

static gpusum_status add_blocking(const struct run *run, gpusum_error *err)
{
    const gpusum_job *job = run->jobs;
    gpusum_client *library = run->client->library;
    if (sum_is_pair(&run->work->spec))
        return gpusum_add(library, job->type, job->a, job->b, job->out, job->count, err);
    return gpusum_sum(library, job, err);
}

static gpusum_status add_batch(const struct run *run, gpusum_error *err)
{
    gpusum_status status = gpusum_submit(run->client->library, run->jobs, run->work->depth, err);
    return status ? status : bench_await(run->client->library, run->work->depth, err);
}

/* Times all of the jobs together, again and again. */
static gpusum_status run_rounds(const struct run *run, gpusum_error *err)
{
    gpusum_status status = GPUSUM_OK;
    for (nanos start = clock_now(), end; !status && !finished(run, start); start = end) {
        if (!run->client->library)
            add_locally(run);
        else
            status = run->work->batch ? add_batch(run, err) : add_blocking(run, err);
        end = clock_now();
        bench_record(&run->client->times, end - start);
        run->client->sums += run->work->depth;
    }
    return status;
}

/* Times each job by itself, and submits it again as soon as it completes. */
static gpusum_status run_in_flight(const struct run *run, gpusum_error *err)
{
    struct bench_client *client = run->client;
    size_t in_flight = run->work->depth;
    nanos now = clock_now();
    for (size_t i = 0; i < in_flight; i++)
        run->started[i] = now;

    gpusum_status status = gpusum_submit(client->library, run->jobs, in_flight, err);
    while (!status && in_flight > 0) {
        uint64_t tags[COMPLETIONS];
        gpusum_job again[COMPLETIONS];
        size_t count = 0;
        status = collect(client->library, tags, &count, err);
        if (status)
            break;
        now = clock_now();
        for (size_t i = 0; i < count; i++) {
            bench_record(&client->times, now - run->started[tags[i]]);
            run->started[tags[i]] = now;
            again[i] = run->jobs[tags[i]];
        }
        client->sums += count;
        if (finished(run, now))
            in_flight -= count;
        else
            status = gpusum_submit(client->library, again, count, err);
    }
    return status;
}

gpusum_status bench_client_run(struct bench_client *client, const struct bench_work *work,
                               nanos duration, unsigned least_timings, gpusum_error *err)
{
    struct run run = {
        .client = client,
        .work = work,
        .duration = duration,
        .least_timings = least_timings,
        .jobs = calloc(work->depth, sizeof *run.jobs),
        .operands = calloc(work->depth * work->spec.operands, sizeof *run.operands),
        .started = calloc(work->depth, sizeof *run.started),
    };
    gpusum_status status;
    if (run.jobs && run.operands && run.started) {
        for (size_t i = 0; i < work->depth; i++)
            run.jobs[i] = make_job(&run, i);
        client->sums = client->times.seen = client->times.kept = 0;
        client->start = clock_now();
        status = work->batch || work->depth == 1 ? run_rounds(&run, err) : run_in_flight(&run, err);
        client->end = clock_now();
    } else {
        status = FAIL(err, GPUSUM_SYSTEM, "out of memory");
    }
    free(run.jobs);
    free(run.operands);
    free(run.started);
    return status;
}

void bench_client_close(struct bench_client *client)
{
    gpusum_close(client->library); /* first, as unfinished jobs use the arrays */
    free(client->arrays.ordinary);
}
