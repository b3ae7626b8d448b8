/* What the targets that use totals share: an engine with only the CPU, and little memory. */
#ifndef TESTS_FUZZ_TOTALS_H
#define TESTS_FUZZ_TOTALS_H

#include "service/totals/snapshot.h"
#include "tests/fuzz/fuzz.h"

static inline void do_nothing(void *)
{
}

static inline struct total_commons *fuzz_commons(void)
{
    static struct engine engine;
    static struct stats stats;
    static struct total_commons commons;
    if (commons.stats)
        return &commons;
    const struct config config = {.pipeline.cpu_threads = 1, .totals.memory = 2 * MIB};
    const struct device_choice choice = {(char *[]){"cpu"}, 1, .counters = &stats.engine};
    gpusum_error err;
    REQUIRE(!engine_start(&engine, &choice, &config.pipeline, &err));
    stats.totals.contributors.limit = 100;
    commons = (struct total_commons){&stats.totals, .receipts.stats = &stats.totals,
                                     .meanwhile = do_nothing};
    list_init(&commons.receipts.by_age);
    buffers_init(&commons.buffers, &config, &engine, &stats.totals);
    return &commons;
}

/* A pull of a total that has pushes must succeed or say why not. Freeing the total must then give
 * back all its memory. */
static inline void pull_and_free(struct total *total, bool mean)
{
    struct buffers *buffers = &total->commons->buffers;
    struct staged snapshot = {0};
    size_t size;
    gpusum_error err = {0};
    if (total->state.pushes &&
        (snapshot_plan(total, 0, mean, &snapshot, &size, &err) ||
         buffers_take(buffers, total->sums->store, size, false, &snapshot.buffer, &err) ||
         snapshot_fill(total, &snapshot, &err)))
        REQUIRE(err.status && err.status != GPUSUM_DEVICE);
    staged_free(&snapshot, buffers);
    total_free(total);
    buffers_trim(buffers, NEVER);
    REQUIRE(!buffers->lasting && !buffers->passing && !buffers->stats->host_bytes);
}

#endif
