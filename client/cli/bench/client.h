/* One benchmark client: a client of the library, its arrays, and the loop that is timed. */
#ifndef CLIENT_CLI_BENCH_CLIENT_H
#define CLIENT_CLI_BENCH_CLIENT_H

#include "client/cli/bench/arrays.h"
#include "common/host.h"

#define WARM_UP_SHARE 4 /* the warm-up takes a quarter as long as the timed run */
#define LEAST_TIMINGS 3 /* for a median */

/* What one row measures. */
struct bench_work {
    struct sum_spec spec;
    size_t size;  /* bytes of each operand of one sum */
    size_t depth; /* sums that a client has under way at once, each in memory of its own */
    bool batch;   /* they start together and are timed as one, instead of each being replaced */
};

/* A fair sample of any number of times, in bounded memory. */
struct bench_times {
    uint64_t seen;
    size_t kept;
    nanos sample[1 << 14];
};

void bench_record(struct bench_times *times, nanos time);

/* What this process has used. */
nanos bench_cpu_time(void);

/* Waits for that many submitted sums or pushes, or for the first of them that fails. */
gpusum_status bench_await(gpusum_client *library, size_t jobs, gpusum_error *err);

/* Used by one thread at a time. */
struct bench_client {
    gpusum_client *library; /* NULL adds in this process instead */
    struct bench_arrays arrays;

    /* What the last run did. */
    nanos start, end;
    uint64_t sums;
    struct bench_times times;
};

/* Repeats the work until `duration` has passed and `least_timings` timings have been taken. After a
 * failure jobs may be unfinished, so the client can only be closed. */
gpusum_status bench_client_run(struct bench_client *client, const struct bench_work *work,
                               nanos duration, unsigned least_timings, gpusum_error *err);

/* Frees the library's client and the arrays. A zeroed client is allowed. */
void bench_client_close(struct bench_client *client);

#endif
