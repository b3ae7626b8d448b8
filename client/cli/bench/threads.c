#include "client/cli/bench/threads.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/host.h"

struct runner {
    pthread_t thread;
    bench_part *part;
    void *context;
    unsigned index;
    gpusum_status status;
    gpusum_error error;
};

static void *run_part(void *arg)
{
    struct runner *runner = arg;
    runner->status = runner->part(runner->context, runner->index, &runner->error);
    return NULL;
}

gpusum_status bench_in_parallel(unsigned count, bench_part *part, void *context, gpusum_error *err)
{
    if (count == 1)
        return part(context, 0, err);
    struct runner *runners = calloc(count, sizeof *runners);
    if (!runners)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");

    gpusum_status status = GPUSUM_OK;
    unsigned started = 0;
    for (; started < count; started++) {
        struct runner *runner = &runners[started];
        *runner = (struct runner){.part = part, .context = context, .index = started};
        status = thread_start(&runner->thread, "bench", run_part, runner, err);
        if (status)
            break;
    }
    for (unsigned i = 0; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        if (!status && runners[i].status) {
            status = runners[i].status;
            *err = runners[i].error;
        }
    }
    free(runners);
    return status;
}
