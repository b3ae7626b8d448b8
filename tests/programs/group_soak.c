/* group_soak SEED ENDPOINTS RANK SIZE TIMEOUT
 *
 * One rank, which runs random all-reduces and checks every bit, until its input ends. It prints the
 * message of each failure on stderr, and then joins anew. For each byte of input it prints how many
 * all-reduces have succeeded. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "kernels/cpu.h"
#include "protocol/names.h"
#include "tests/programs/check.h"

enum { MAX_RANKS = 32 };
constexpr size_t MAX_ARRAY = 3 * MIB / 2;

struct rank {
    gpusum_client *client;
    unsigned number, size;
    uint64_t random; /* the same on every rank, and new for each joining */
    uint64_t successes;
    bool input_ended;

    /* Every rank's operand is a window on this noise. */
    char noise[2 * MAX_ARRAY], expected[MAX_ARRAY], ordinary[2 * MAX_ARRAY];
    char *block; /* or NULL */
};

static size_t below(struct rank *self, size_t bound)
{
    self->random = self->random * 6364136223846793005U + 1442695040888963407U;
    return (self->random >> 33) % bound;
}

static gpusum_status reduce_and_check(struct rank *self, gpusum_group *group, gpusum_error *err)
{
    gpusum_type type = 1 + below(self, TYPE_COUNT);
    bool mean = type_kind(type) == TYPE_FLOAT && below(self, 2);
    struct sum_spec spec = {type, type, GPUSUM_OVERFLOW_WRAP, self->size, .mean = mean};
    size_t count = below(self, below(self, 8) ? 4 * KIB : MAX_ARRAY) / type_size(type);
    size_t bytes = count * type_size(type);
    const void *operands[MAX_RANKS];
    for (unsigned i = 0; i < self->size; i++)
        operands[i] = self->noise + below(self, MAX_ARRAY);
    cpu_sum(&spec, operands, self->expected, count, CPU_STORE_CACHED);

    size_t choice = below(self, 1024) >> self->number % 8;
    char *memory = choice & 1 ? self->block : self->ordinary;
    const gpusum_job job = {
        .type = type,
        .count = count,
        .a = memcpy(memory, operands[self->number], bytes),
        .out = choice & 2 ? memory : memory + MAX_ARRAY,
        .mean = mean,
        .overflow = spec.overflow,
    };
    if (gpusum_all_reduce(group, &job, err))
        return err->status;
    CHECK(memcmp(job.out, self->expected, bytes) == 0, "a wrong sum of %zu %s", count,
          type_name(type));
    self->successes++;
    return GPUSUM_OK;
}

static void answer_input(struct rank *self)
{
    if (self->input_ended || poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) <= 0)
        return;
    self->input_ended = read(STDIN_FILENO, &(char){0}, 1) != 1;
    if (!self->input_ended)
        dprintf(STDOUT_FILENO, "%" PRIu64 "\n", self->successes);
}

static gpusum_status add_up(gpusum_group *group, uint64_t *value, gpusum_error *err)
{
    gpusum_job job = {.type = GPUSUM_U64, .count = 1, .overflow = GPUSUM_OVERFLOW_WRAP};
    job.a = job.out = value;
    return gpusum_all_reduce(group, &job, err);
}

/* Succeeds once the input of every rank has ended. */
static gpusum_status run(struct rank *self, gpusum_group *group, uint64_t seed, gpusum_error *err)
{
    self->random = seed + self->successes;
    if (add_up(group, &self->random, err))
        return err->status;
    for (uint64_t ended = 0; ended < self->size;) {
        answer_input(self);
        ended = self->input_ended;
        if (reduce_and_check(self, group, err) || add_up(group, &ended, err))
            return err->status;
    }
    return GPUSUM_OK;
}

int main(int argc, char **argv)
{
    CHECK(argc == 6, "see the usage in the source");
    static struct rank self;
    uint64_t seed = self.random = strtoull(argv[1], nullptr, 10);
    self.number = (unsigned)strtoul(argv[3], nullptr, 10);
    self.size = (unsigned)strtoul(argv[4], nullptr, 10);
    CHECK(self.size <= MAX_RANKS, "too many ranks");
    for (size_t i = 0; i < sizeof self.noise; i++)
        self.noise[i] = (char)(below(&self, 256) & 0xbf); /* no float is a NaN or infinite */
    gpusum_options options = {.size = sizeof options, .timeout = strtod(argv[5], nullptr)};
    EXPECT(GPUSUM_OK, gpusum_connect, &self.client, argv[2], &options);

    gpusum_error err;
    do {
        gpusum_group *group = nullptr;
        EXPECT(GPUSUM_OK, gpusum_free, self.client, self.block);
        if (gpusum_alloc(self.client, 2 * MAX_ARRAY, (void **)&self.block, &err) ||
            gpusum_group_join(self.client, "soak", self.number, self.size, &group, &err) ||
            run(&self, group, seed, &err))
            fprintf(stderr, "%s: %s\n", gpusum_status_name(err.status), err.message);
        gpusum_group_leave(group);
    } while (err.status);
    gpusum_close(self.client);
    return 0;
}
