/* soak SEED ENDPOINTS...
 *
 * Runs random jobs on a client for each ENDPOINTS, and checks every element, until its input ends.
 * For each byte of input it prints the calls, the jobs and the lost jobs so far. A job may be lost
 * only if it is in place in a shared block; any other failure is a fault. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/host.h"
#include "common/util.h"
#include "protocol/names.h"
#include "tests/programs/check.h"

enum { THREADS_A_CLIENT = 3, MAX_CLIENTS = 8, MAX_OPERANDS = 4, MAX_BATCH = 16, GUARD = 0xA5 };

/* Operands are whole numbers below this, so that every type holds them and their sum exactly, and
 * the check needs none of the code that it checks. */
enum { VALUES = 32 };

constexpr size_t MAX_ARRAY = 2 * MIB + 4096;
#define ARENA_SIZE ((MAX_OPERANDS + 1) * (MAX_ARRAY + 64))

struct arena {
    unsigned char *bytes;
    size_t used;
};

/* A job, and what its result must be. */
struct trial {
    gpusum_job job;
    const void *operands[MAX_OPERANDS];
    unsigned char *sums; /* one for each element */
    bool may_be_lost;
};

/* Owned by its thread. */
struct runner {
    pthread_t thread;
    gpusum_client *client;
    bool batches; /* one thread for each client, since any waiter may get any completion */
    uint64_t random;
    struct arena ordinary, shared, sums;
};

static atomic_bool stopping;
static atomic_uint_fast64_t calls, jobs, lost;
static uint64_t encodings[TYPE_COUNT + 1][MAX_OPERANDS * VALUES];

static uint64_t encode(gpusum_type type, unsigned value)
{
    if (type_kind(type) != TYPE_FLOAT || value == 0)
        return value;
    unsigned exponent_bits = type == GPUSUM_F16 ? 5 : type == GPUSUM_F64 ? 11 : 8;
    unsigned fraction_bits = 8 * type_size(type) - 1 - exponent_bits;
    unsigned power = 31 - __builtin_clz(value), bias = (1U << (exponent_bits - 1)) - 1;
    uint64_t fraction = value - (1U << power);
    /* NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): the values are small enough to be exact. */
    return (uint64_t)(bias + power) << fraction_bits | fraction << (fraction_bits - power);
}

static size_t below(struct runner *runner, size_t bound)
{
    runner->random = runner->random * 6364136223846793005U + 1442695040888963407U;
    return (runner->random >> 33) % bound;
}

/* At any alignment, with a guard byte on each side. */
static unsigned char *take(struct runner *runner, struct arena *arena, size_t size)
{
    unsigned char *array = arena->bytes + arena->used + 1 + below(runner, 16);
    array[-1] = array[size] = GUARD;
    arena->used = array + size + 1 - arena->bytes;
    return array;
}

static void fill(struct runner *runner, struct trial *trial, unsigned char *operand)
{
    size_t size = type_size(trial->job.type);
    for (size_t i = 0; i < trial->job.count; i++) {
        size_t value = below(runner, VALUES);
        memcpy(operand + i * size, &encodings[trial->job.type][value], size);
        trial->sums[i] += value;
    }
}

static void prepare(struct runner *runner, struct trial *trial, size_t most_bytes)
{
    gpusum_type type = 1 + below(runner, TYPE_COUNT);
    size_t count = below(runner, most_bytes) / type_size(type), bytes = count * type_size(type);
    size_t number = below(runner, 4) ? 2 : 3 + below(runner, MAX_OPERANDS - 2);
    *trial = (struct trial){
        .job = {.type = type, .count = count, .operands = trial->operands, .operand_count = number},
        .sums = memset(take(runner, &runner->sums, count), 0, count),
    };
    size_t out = below(runner, 4) ? number : below(runner, number);
    size_t share = below(runner, 3); /* none, some or all */
    for (size_t i = 0; i < MAX(number, out + 1); i++) {
        bool shared = below(runner, 2) < share;
        unsigned char *array = take(runner, shared ? &runner->shared : &runner->ordinary, bytes);
        if (i < number) {
            fill(runner, trial, array);
            trial->operands[i] = array;
        }
        if (i == out) {
            trial->job.out = array;
            trial->may_be_lost = shared && out < number;
        }
    }
}

/* False if the job was lost. */
static bool verify(const struct trial *trial, const gpusum_error *outcome)
{
    jobs++;
    if (outcome->status == GPUSUM_LOST && trial->may_be_lost) {
        lost++;
        return false;
    }
    CHECK(outcome->status == GPUSUM_OK, "%s", outcome->message);
    const gpusum_job *job = &trial->job;
    const unsigned char *out = job->out;
    size_t size = type_size(job->type);
    CHECK(out[-1] == GUARD && out[job->count * size] == GUARD, "a stray write");
    for (size_t i = 0; i < job->count; i++)
        CHECK(memcmp(out + i * size, &encodings[job->type][trial->sums[i]], size) == 0,
              "element %zu of %zu %s is wrong", i, job->count, type_name(job->type));
    return true;
}

static bool run_one(struct runner *runner)
{
    size_t rarity = below(runner, 1000);
    struct trial trial;
    prepare(runner, &trial, rarity == 0 ? MAX_ARRAY : rarity < 20 ? 128 * KIB : 2 * KIB);
    gpusum_error outcome;
    gpusum_sum(runner->client, &trial.job, &outcome);
    return verify(&trial, &outcome);
}

static bool run_batch(struct runner *runner)
{
    struct trial trials[MAX_BATCH];
    gpusum_job batch[MAX_BATCH];
    size_t size = 1 + below(runner, MAX_BATCH);
    for (size_t i = 0; i < size; i++) {
        prepare(runner, &trials[i], 4 * KIB);
        batch[i] = trials[i].job;
        batch[i].tag = i;
    }
    EXPECT(GPUSUM_OK, gpusum_submit, runner->client, batch, size);

    bool seen[MAX_BATCH] = {false}, whole = true;
    for (size_t left = size, count; left; left--) {
        gpusum_completion done;
        EXPECT(GPUSUM_OK, gpusum_wait, runner->client, &done, 1, &count, -1);
        CHECK(count == 1 && done.tag < size && !seen[done.tag], "not one completion for each job");
        seen[done.tag] = true;
        whole &= verify(&trials[done.tag], &done.error);
    }
    return whole;
}

static void renew_block(struct runner *runner)
{
    void *block = runner->shared.bytes;
    EXPECT(GPUSUM_OK, gpusum_free, runner->client, block);
    EXPECT(GPUSUM_OK, gpusum_alloc, runner->client, ARENA_SIZE, &block);
    runner->shared.bytes = memset(block, 0, ARENA_SIZE);
}

/* Arenas are touched at once, so that their later use does not look like a leak. */
static void *run(void *arg)
{
    struct runner *runner = arg;
    unsigned char *memory = malloc(2 * ARENA_SIZE);
    CHECK(memory, "%m");
    runner->ordinary.bytes = memset(memory, GUARD, 2 * ARENA_SIZE);
    runner->sums.bytes = memory + ARENA_SIZE;
    renew_block(runner);
    while (!stopping) {
        runner->ordinary.used = runner->shared.used = runner->sums.used = 0;
        bool whole = runner->batches && below(runner, 2) ? run_batch(runner) : run_one(runner);
        if (!whole || below(runner, 2000) == 0)
            renew_block(runner);
        calls++;
    }
    free(memory);
    return nullptr;
}

int main(int argc, char **argv)
{
    CHECK(argc > 2 && argc - 2 <= MAX_CLIENTS, "see the usage in the source");
    for (gpusum_type type = 1; type_valid(type); type++)
        for (unsigned value = 0; value < COUNT_OF(encodings[type]); value++)
            encodings[type][value] = encode(type, value);

    static struct runner runners[MAX_CLIENTS * THREADS_A_CLIENT];
    int count = (argc - 2) * THREADS_A_CLIENT;
    gpusum_options options = {.size = sizeof options, .timeout = 60};
    gpusum_client *client = nullptr;
    for (int i = 0; i < count; i++) {
        bool first = i % THREADS_A_CLIENT == 0;
        if (first)
            EXPECT(GPUSUM_OK, gpusum_connect, &client, argv[2 + i / THREADS_A_CLIENT], &options);
        uint64_t seed = strtoull(argv[1], nullptr, 10) * COUNT_OF(runners) + i;
        runners[i] = (struct runner){.client = client, .batches = first, .random = seed};
        EXPECT(GPUSUM_OK, thread_start, &runners[i].thread, "soak", run, &runners[i]);
    }
    while (getchar() != EOF)
        dprintf(STDOUT_FILENO, "%" PRIuFAST64 " %" PRIuFAST64 " %" PRIuFAST64 "\n", calls, jobs,
                lost);

    stopping = true;
    for (int i = count - 1; i >= 0; i--) {
        pthread_join(runners[i].thread, nullptr);
        if (runners[i].batches)
            gpusum_close(runners[i].client);
    }
    return 0;
}
