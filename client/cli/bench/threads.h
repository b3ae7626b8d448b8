/* Runs one function on several threads at once. */
#ifndef CLIENT_CLI_BENCH_THREADS_H
#define CLIENT_CLI_BENCH_THREADS_H

#include <gpusum_types.h>

typedef gpusum_status bench_part(void *context, unsigned index, gpusum_error *err);

/* Calls `part` with each index below `count`, waits for all, and gives the first failure. */
gpusum_status bench_in_parallel(unsigned count, bench_part *part, void *context, gpusum_error *err);

#endif
