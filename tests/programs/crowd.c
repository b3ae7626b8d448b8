/* crowd ENDPOINTS CLIENTS OPERANDS BYTES ROUNDS
 *
 * Connects that many clients with default options. In each round they all start one sum at the same
 * moment, and check it. It prints each round's seconds. */
#include <stdlib.h>
#include <string.h>

#include "common/host.h"
#include "common/util.h"
#include "tests/programs/check.h"

static gpusum_job job = {.type = GPUSUM_U8, .overflow = GPUSUM_OVERFLOW_WRAP};
static unsigned char *expected;
static unsigned long rounds;
static pthread_barrier_t barrier;

static void *sum_in_rounds(void *client)
{
    gpusum_job mine = job;
    CHECK((mine.out = malloc(job.count)), "%m");
    for (unsigned long round = 0; round < rounds; round++) {
        memset(mine.out, 0, job.count);
        pthread_barrier_wait(&barrier);
        EXPECT(GPUSUM_OK, gpusum_sum, client, &mine);
        pthread_barrier_wait(&barrier);
        CHECK(memcmp(mine.out, expected, job.count) == 0, "a wrong sum");
    }
    free(mine.out);
    gpusum_close(client);
    return nullptr;
}

static void make_operands(void)
{
    static const void *operands[GPUSUM_MAX_OPERANDS];
    CHECK(job.operand_count <= GPUSUM_MAX_OPERANDS, "too many operands");
    CHECK((expected = calloc(job.operand_count + 1, job.count)), "%m");
    unsigned seed = 1;
    for (size_t k = 0; k < job.operand_count; k++) {
        unsigned char *operand = expected + (k + 1) * job.count;
        for (size_t i = 0; i < job.count; i++)
            expected[i] += operand[i] = (unsigned char)((seed = seed * 69069 + 1) >> 24);
        operands[k] = operand;
    }
    job.operands = operands;
}

int main(int argc, char **argv)
{
    static pthread_t threads[1024];
    CHECK(argc == 6, "see the usage in the source");
    unsigned long clients = strtoul(argv[2], nullptr, 10);
    CHECK(clients <= COUNT_OF(threads), "too many clients");
    job.operand_count = strtoul(argv[3], nullptr, 10);
    job.count = strtoul(argv[4], nullptr, 10);
    rounds = strtoul(argv[5], nullptr, 10);
    make_operands();

    pthread_barrier_init(&barrier, nullptr, clients + 1);
    for (unsigned long i = 0; i < clients; i++) {
        gpusum_client *client;
        EXPECT(GPUSUM_OK, gpusum_connect, &client, argv[1], nullptr);
        EXPECT(GPUSUM_OK, thread_start, &threads[i], "client", sum_in_rounds, client);
    }
    for (unsigned long round = 0; round < rounds; round++) {
        pthread_barrier_wait(&barrier);
        nanos start = clock_now();
        pthread_barrier_wait(&barrier);
        printf("%.3f\n", seconds(clock_now() - start));
    }
    for (unsigned long i = 0; i < clients; i++)
        pthread_join(threads[i], nullptr);
    return 0;
}
