/* total_soak SEED ENDPOINTS NUMBER COUNTS
 *
 * One pusher. Until its input ends it pushes to the totals "small" and "large", one at a time or in
 * batches, from ordinary memory or from a block. Push K to a total is named "NUMBER.K", and is
 * (1000003 * NUMBER + K + 1) times 1, 2, 3 and so on. The file COUNTS has two u64 for each pusher:
 * how many of its pushes to each total have been acknowledged. At a failure it prints the status
 * and the message, and exits with 1. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/util.h"
#include "tests/programs/check.h"

enum { SMALL, LARGE, BATCH = 4, MOST_PUSHERS = 4096 };

static const char *const names[] = {"small", "large"};
static const uint64_t lengths[] = {500, 300000};

struct pusher {
    unsigned number, random;
    gpusum_client *client;
    gpusum_total *totals[2];
    _Atomic uint64_t *counts;
    int64_t *memories[2];
};

static void succeed(gpusum_status status, const gpusum_error *err)
{
    if (status) {
        fprintf(stderr, "%s: %s\n", gpusum_status_name(status), err->message);
        _exit(1);
    }
}

static void push_some(struct pusher *self, unsigned which, unsigned count)
{
    gpusum_tensor arrays[BATCH];
    gpusum_push pushes[BATCH];
    char who[BATCH][32];
    int64_t *data = self->memories[rand_r(&self->random) % 2];
    for (unsigned i = 0; i < count; i++, data += lengths[which]) {
        uint64_t k = self->counts[which] + i;
        for (uint64_t j = 0; j < lengths[which]; j++)
            data[j] = (int64_t)((UINT64_C(1000003) * self->number + k + 1) * (j + 1));
        snprintf(who[i], sizeof who[i], "%u.%" PRIu64, self->number, k);
        arrays[i] =
            (gpusum_tensor){.type = GPUSUM_I64, .rank = 1, .shape = &lengths[which], .data = data};
        pushes[i] = (gpusum_push){.tensors = &arrays[i], .tensor_count = 1, .who = who[i]};
    }
    gpusum_error err;
    succeed(count == 1 ? gpusum_total_push(self->totals[which], pushes, &err)
                       : gpusum_total_submit(self->totals[which], pushes, count, &err),
            &err);
    for (unsigned i = 0; count > 1 && i < count; i++) {
        gpusum_completion done;
        size_t found;
        EXPECT(GPUSUM_OK, gpusum_wait, self->client, &done, 1, &found, -1);
        CHECK(found == 1, "a completion is missing");
        succeed(done.error.status, &done.error);
    }
    self->counts[which] += count;
}

int main(int argc, char **argv)
{
    CHECK(argc == 5, "see the usage in the source");
    static struct pusher self;
    self.number = (unsigned)strtoul(argv[3], nullptr, 10);
    self.random = (unsigned)strtoul(argv[1], nullptr, 10) * MOST_PUSHERS + self.number;
    _Atomic uint64_t *counts =
        mmap(nullptr, sizeof *counts * 2 * MOST_PUSHERS, PROT_READ | PROT_WRITE, MAP_SHARED,
             open(argv[4], O_RDWR | O_CLOEXEC), 0);
    CHECK(counts != MAP_FAILED && self.number < MOST_PUSHERS, "%m");
    self.counts = counts + (size_t)2 * self.number;

    gpusum_error err;
    const gpusum_options options = {.size = sizeof options, .timeout = 120};
    succeed(gpusum_connect(&self.client, argv[2], &options, &err), &err);
    for (unsigned i = 0; i < COUNT_OF(names); i++)
        succeed(gpusum_total_open(self.client, names[i], &self.totals[i], &err), &err);
    size_t size = 2 * lengths[LARGE] * sizeof(int64_t);
    CHECK((self.memories[0] = malloc(size)), "out of memory");
    succeed(gpusum_alloc(self.client, size, (void **)&self.memories[1], &err), &err);

    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 0) {
        bool large = rand_r(&self.random) % 32 == 0;
        push_some(&self, large, 1 + (unsigned)rand_r(&self.random) % (large ? 2 : BATCH));
    }
    gpusum_close(self.client);
    free(self.memories[0]);
    return 0;
}
