/* Streams: each is a thread that runs its operations in order, and late. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/standin/standin.h"

struct CUstream_st {
    int device;
    pthread_t thread;
    pthread_cond_t wake;
    struct link ops;
    uint64_t enqueued, ended;
    bool closing;
    unsigned seed;
    nanos delay, pause;
};

static void wait_until_due(cudaStream_t stream, const struct op *op)
{
    nanos due = MAX(op->due, clock_now()) + stream->pause;
    while (!standin.failed && clock_now() < due)
        cond_wait_until(&stream->wake, &standin.lock, MIN(due, clock_now() + 10 * MILLISECOND));
    standin.failed |= op->fails;
    standin.hung |= op->hangs;
    while (standin.hung && !standin.failed)
        pthread_cond_wait(&standin.progress, &standin.lock);
}

static void wait_while_held(cudaStream_t stream)
{
    const char *path = getenv("STANDIN_HOLD");
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    REQUIRE(&(struct call){.name = "STANDIN_HOLD"}, write(file, ".", 1) == 1, "cannot write");
    close(file);
    while (access(path, F_OK) == 0)
        cond_wait_until(&stream->wake, &standin.lock, clock_now() + 10 * MILLISECOND);
}

static void run_op(cudaStream_t stream, struct op *op)
{
    wait_until_due(stream, op);
    wait_while_held(stream);
    if (op->run && !standin.failed) {
        pthread_mutex_unlock(&standin.lock);
        op->run(op);
        pthread_mutex_lock(&standin.lock);
    }
    if (op->finish)
        op->finish(op);
    memory_count_user(op, -1);
    stream->ended++;
    standin.pending--;
    pthread_cond_broadcast(&standin.progress);
}

static void *run_stream(void *arg)
{
    cudaStream_t stream = arg;
    pthread_mutex_lock(&standin.lock);
    while (!stream->closing || !list_empty(&stream->ops)) {
        if (list_empty(&stream->ops))
            pthread_cond_wait(&stream->wake, &standin.lock);
        struct link batch;
        list_init(&batch);
        list_splice(&batch, &stream->ops);
        LIST_EACH (struct op, op, &batch, link) {
            run_op(stream, op);
            free(op);
        }
    }
    pthread_mutex_unlock(&standin.lock);
    return nullptr;
}

static void require_stream(const struct call *call, cudaStream_t stream)
{
    REQUIRE(call, stream, "the default stream waits for the whole device");
    require_current(call, "the stream", stream->device);
}

void stream_enqueue(const struct call *call, cudaStream_t stream, const struct op *op, size_t size)
{
    require_stream(call, stream);
    if (call->error)
        return;
    struct op *copy = malloc(size);
    REQUIRE(call, copy, "out of memory");
    memcpy(copy, op, size);
    copy->due = clock_now() + (nanos)((double)stream->delay * rand_r(&stream->seed) / RAND_MAX);
    memory_count_user(copy, +1);
    list_append(&stream->ops, &copy->link);
    stream->enqueued++;
    standin.pending++;
    pthread_cond_signal(&stream->wake);
}

static cudaStream_t start_stream(const struct call *call)
{
    static unsigned started, started_on_gpu_0;
    cudaStream_t stream = malloc(sizeof *stream);
    REQUIRE(call, stream, "out of memory");
    *stream = (struct CUstream_st){
        .device = call->device,
        .wake = PTHREAD_COND_INITIALIZER,
        .seed = (unsigned)standin_setting("STANDIN_SEED", 0) * 1000 + started++,
        .delay = standin_setting("STANDIN_DELAY_US", 200) * MICROSECOND,
    };
    if (call->device == 0) {
        stream->pause = standin_setting("STANDIN_SLOW_GPU_US", 0) * MICROSECOND;
        if (started_on_gpu_0++ == 0)
            stream->pause += standin_setting("STANDIN_SLOW_STREAM_US", 0) * MICROSECOND;
    }
    list_init(&stream->ops);
    gpusum_error err = {0};
    REQUIRE(call, !thread_start(&stream->thread, "standin-stream", run_stream, stream, &err), "%s",
            err.message);
    return stream;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    struct call call = call_begin(__func__);
    REQUIRE(&call, flags == cudaStreamNonBlocking, "the stream would wait for the default one");
    if (!call.error)
        *stream = start_stream(&call);
    return call_end(&call);
}

/* Unlike the real one, this waits for the stream's work. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    struct call call = call_begin(__func__);
    require_stream(&call, stream);
    stream->closing = true;
    pthread_cond_signal(&stream->wake);
    cudaError_t error = call_end(&call);
    pthread_join(stream->thread, nullptr);
    pthread_cond_destroy(&stream->wake);
    free(stream);
    return error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    struct call call = call_begin(__func__);
    require_stream(&call, stream);
    for (uint64_t enqueued = stream->enqueued; stream->ended < enqueued;)
        call_wait(&call);
    return call_end(&call);
}
