/* closing_crowd ENDPOINT WORKER_PID
 *
 * Freezes the worker while many clients have half-sent requests, and then kills it just as they all
 * close. libzmq aborts the process if such a socket is simply closed. It prints nothing. */
#include <signal.h>
#include <stdlib.h>

#include "common/host.h"
#include "common/util.h"
#include "tests/programs/check.h"

enum { CLIENTS = 60, SPREAD_US = 20000 };
constexpr size_t SIZE = 16 * MIB;

struct closer {
    pthread_t thread;
    gpusum_client *client;
    pthread_barrier_t *start;
    unsigned delay_us;
};

static void *close_client(void *arg)
{
    struct closer *closer = arg;
    pthread_barrier_wait(closer->start);
    usleep(closer->delay_us);
    gpusum_close(closer->client);
    return nullptr;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3, "see the usage in the source");
    pid_t worker = (pid_t)strtol(argv[2], nullptr, 10);
    CHECK(worker > 1, "not a worker's pid");
    char *arrays = calloc(2, SIZE);
    CHECK(arrays, "%m");
    gpusum_job job = {
        .type = GPUSUM_U8, .count = SIZE, .a = arrays, .b = arrays, .out = arrays + SIZE};

    /* One sum each first, so that their lanes are open and their windows wide. */
    gpusum_job first = job;
    first.count = MIB;
    static struct closer closers[CLIENTS];
    gpusum_options options = {.size = sizeof options, .timeout = 60, .lanes = 2};
    for (int i = 0; i < CLIENTS; i++) {
        EXPECT(GPUSUM_OK, gpusum_connect, &closers[i].client, argv[1], &options);
        EXPECT(GPUSUM_OK, gpusum_sum, closers[i].client, &first);
    }

    kill(worker, SIGSTOP);
    pthread_barrier_t start;
    pthread_barrier_init(&start, nullptr, CLIENTS + 1);
    for (int i = 0; i < CLIENTS; i++) {
        struct closer *closer = &closers[i];
        closer->start = &start;
        closer->delay_us = i * SPREAD_US / CLIENTS;
        EXPECT(GPUSUM_OK, gpusum_submit, closer->client, &job, 1);
        EXPECT(GPUSUM_OK, thread_start, &closer->thread, "closer", close_client, closer);
    }
    usleep(200000); /* for the sockets to fill */
    pthread_barrier_wait(&start);
    kill(worker, SIGKILL);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(closers[i].thread, nullptr);
    free(arrays);
    return 0;
}
