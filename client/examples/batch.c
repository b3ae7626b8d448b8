/* Sends a batch of small sums to the worker at $GPUSUM_ENDPOINT, checks them, and shows the speed.
 * Build it with: cc batch.c $(pkg-config --cflags --libs gpusum) */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <gpusum.h>

enum { PAIRS = 10000, LENGTH = 1024, AT_ONCE = 64 };

static float a[PAIRS][LENGTH], b[PAIRS][LENGTH], sum[PAIRS][LENGTH];
static gpusum_job jobs[PAIRS];

static double now(void)
{
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void make_jobs(void)
{
    for (size_t pair = 0; pair < PAIRS; pair++) {
        for (size_t i = 0; i < LENGTH; i++) {
            a[pair][i] = (float)pair;
            b[pair][i] = (float)i / 3;
            sum[pair][i] = -1;
        }
        jobs[pair] = (gpusum_job){.tag = pair,
                                  .type = GPUSUM_F32,
                                  .count = LENGTH,
                                  .a = a[pair],
                                  .b = b[pair],
                                  .out = sum[pair]};
    }
}

/* Completions come in any order. Each has its job's tag and an outcome of its own. */
static bool run_jobs(gpusum_client *client, gpusum_error *err)
{
    if (gpusum_submit(client, jobs, PAIRS, err) != GPUSUM_OK)
        return false;
    for (size_t left = PAIRS, count = 0; left > 0; left -= count) {
        gpusum_completion done[AT_ONCE];
        if (gpusum_wait(client, done, AT_ONCE, &count, -1, err) != GPUSUM_OK)
            return false;
        for (size_t i = 0; i < count; i++) {
            if (done[i].error.status != GPUSUM_OK) {
                *err = done[i].error;
                return false;
            }
        }
    }
    return true;
}

static bool sums_are_right(void)
{
    for (size_t pair = 0; pair < PAIRS; pair++)
        for (size_t i = 0; i < LENGTH; i++)
            if (sum[pair][i] != a[pair][i] + b[pair][i])
                return false;
    return true;
}

int main(void)
{
    make_jobs();

    gpusum_client *client = NULL;
    gpusum_error err;
    bool ok = gpusum_connect(&client, NULL, NULL, &err) == GPUSUM_OK;
    double start = now();
    ok = ok && run_jobs(client, &err);
    double seconds = now() - start;
    gpusum_close(client);

    if (!ok || !sums_are_right()) {
        fprintf(stderr, "batch: %s\n", ok ? "a sum is wrong" : err.message);
        return EXIT_FAILURE;
    }
    printf("%d pairs of %d floats, all correct: %.0f pairs a second, %.2f GB/s\n", PAIRS, LENGTH,
           PAIRS / seconds, 3 * sizeof sum / seconds / 1e9);
    return EXIT_SUCCESS;
}
