/* What one process of `gpu-sum bench --push` does. */
#ifndef CLIENT_CLI_BENCH_PUSHER_H
#define CLIENT_CLI_BENCH_PUSHER_H

#include "client/cli/bench/client.h"

struct bench_pusher {
    gpusum_client *library;
    const struct bench_work *work;
    gpusum_total *total;
    void *data;
    uint64_t pushes; /* so far */
};

/* Pushes its array once, or as a batch of the work's depth. */
gpusum_status bench_push_round(struct bench_pusher *pusher, gpusum_error *err);

/* Fails unless the total holds each of the operands as often as this process has pushed its own. */
gpusum_status bench_push_verify(const struct bench_pusher *pusher,
                                const struct bench_arrays *operands, gpusum_error *err);

#endif
