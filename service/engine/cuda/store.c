/* Totals in a GPU's memory. They have a stream of their own, so that a fold never waits behind the
 * copies of other pushes. */
#include "service/engine/store.h"

#include <sched.h>
#include <stdlib.h>

#include "kernels/cuda.h"
#include "service/engine/cuda/check.h"

/* Between two looks at a stream that has outlasted a spin. */
constexpr nanos NAP = 50 * MICROSECOND;

struct pinned {
    char bytes[2 * MIB]; /* on their way to or from ordinary memory */
    int any_bad;         /* see struct cuda_arrays */
};

struct gpu_store {
    struct store store;
    cudaStream_t stream;
    cudaEvent_t done;
    struct pinned *pinned;
    unsigned long long *first_bad; /* in device memory */
    gpusum_error failure;
};

static struct gpu_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct gpu_store, store);
}

/* Every call starts with this, and ends with `end`. */
static gpusum_status begin(struct gpu_store *self, gpusum_error *err)
{
    if (self->failure.status)
        return FAIL(err, GPUSUM_DEVICE, "%s", self->failure.message);
    CUDA_TRY(cudaSetDevice(self->store.site.device->gpu));
    return GPUSUM_OK;
}

static gpusum_status end(struct gpu_store *self, bool failed, gpusum_error *err)
{
    const struct store_site *site = &self->store.site;
    if (!failed)
        return GPUSUM_OK;
    if (!self->failure.status)
        error_set(&self->failure, GPUSUM_DEVICE, "%s failed: %s", site->device->counters->name,
                  err->message);
    queue_fail(site->engine->queue, &self->failure);
    *err = self->failure;
    return GPUSUM_DEVICE;
}

/* It counts naps and not time, so a worker that was itself suspended does not blame its GPU. */
static gpusum_status wait_for_stream(const struct gpu_store *self, gpusum_error *err)
{
    CUDA_TRY(cudaEventRecord(self->done, self->stream));
    nanos spin_until = clock_now() + LONGEST_SPIN, patience = self->store.site.patience;
    for (nanos napped = 0; napped <= patience;) {
        cudaError_t code = cudaEventQuery(self->done);
        if (code != cudaErrorNotReady)
            return cuda_check(code, "cudaEventQuery", err);
        if (clock_now() < spin_until) {
            sched_yield();
        } else {
            usleep(NAP / MICROSECOND);
            napped += NAP;
        }
    }
    return FAIL(err, GPUSUM_DEVICE, "it has not answered for %g s (limits.device)",
                seconds(patience));
}

static gpusum_status copy(const struct gpu_store *self, char *to, const char *from, size_t size,
                          enum cudaMemcpyKind kind, gpusum_error *err)
{
    char *pinned = self->pinned->bytes;
    bool inward = kind == cudaMemcpyHostToDevice;
    for (size_t at = 0, some; at < size; at += some) {
        some = MIN(size - at, sizeof self->pinned->bytes);
        if (inward)
            memcpy(pinned, from + at, some);
        CUDA_TRY(cudaMemcpyAsync(inward ? to + at : pinned, inward ? pinned : from + at, some, kind,
                                 self->stream));
        if (wait_for_stream(self, err))
            return GPUSUM_DEVICE;
        if (!inward)
            memcpy(to + at, pinned, some);
    }
    return GPUSUM_OK;
}

static gpusum_status put(struct store *store, char *to, const void *from, size_t size,
                         gpusum_error *err)
{
    struct gpu_store *self = self_of(store);
    return end(self, begin(self, err) || copy(self, to, from, size, cudaMemcpyHostToDevice, err),
               err);
}

static gpusum_status get(struct store *store, void *to, const char *from, size_t size,
                         gpusum_error *err)
{
    struct gpu_store *self = self_of(store);
    return end(self, begin(self, err) || copy(self, to, from, size, cudaMemcpyDeviceToHost, err),
               err);
}

static gpusum_status clear_first_bad(const struct gpu_store *self, gpusum_error *err)
{
    self->pinned->any_bad = 0;
    CUDA_TRY(cudaMemsetAsync(self->first_bad, 0xff, sizeof *self->first_bad, self->stream));
    return wait_for_stream(self, err);
}

static gpusum_status run_pass(const struct gpu_store *self, const struct pass *pass,
                              uint64_t *first_bad, gpusum_error *err)
{
    CUDA_TRY(cuda_pass_launch(pass, self->first_bad, &self->pinned->any_bad, self->stream));
    if (wait_for_stream(self, err))
        return GPUSUM_DEVICE;
    *first_bad = SUM_IN_RANGE;
    if (!self->pinned->any_bad)
        return GPUSUM_OK;
    if (copy(self, (char *)first_bad, (char *)self->first_bad, sizeof *first_bad,
             cudaMemcpyDeviceToHost, err))
        return GPUSUM_DEVICE;
    return clear_first_bad(self, err);
}

static gpusum_status run(struct store *store, const struct pass *pass, uint64_t *first_bad,
                         gpusum_error *err)
{
    static const char *const names[] = {
        [PASS_CHECK] = "check", [PASS_FOLD] = "fold", [PASS_ROUND] = "round"};
    struct gpu_store *self = self_of(store);
    const struct device *device = store->site.device;
    nanos start = clock_now();
    bool failed = begin(self, err) || run_pass(self, pass, first_bad, err);
    if (timeline_wanted(device->timeline))
        timeline_span(device->timeline, (struct track){device->gpu, TRACK_TOTALS, 0},
                      names[pass->kind], start, clock_now());
    return end(self, failed, err);
}

/* Running out of memory is no failure of the GPU. */
static gpusum_status judge(struct gpu_store *self, bool failed, gpusum_error *err)
{
    if (failed && !self->failure.status && cudaGetLastError() == cudaErrorMemoryAllocation)
        return FAIL(err, GPUSUM_LIMIT, "%s has no room: %s",
                    self->store.site.device->counters->name, err->message);
    return end(self, failed, err);
}

static gpusum_status allocate(struct store *store, size_t size, char **data, gpusum_error *err)
{
    struct gpu_store *self = self_of(store);
    return judge(self,
                 begin(self, err) || cuda_check(cudaMalloc((void **)data, size), "cudaMalloc", err),
                 err);
}

/* A GPU that has failed may still be using the memory. */
static void release(struct store *store, char *data, size_t)
{
    if (!begin(self_of(store), nullptr))
        cudaFree(data);
}

static void close_store(struct store *store)
{
    struct gpu_store *self = self_of(store);
    if (!begin(self, nullptr)) {
        if (self->done)
            cudaEventDestroy(self->done);
        if (self->stream)
            cudaStreamDestroy(self->stream);
        cudaFree(self->first_bad);
        cudaFreeHost(self->pinned);
    }
    free(self);
}

static gpusum_status open_parts(struct gpu_store *self, gpusum_error *err)
{
    CUDA_TRY(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    CUDA_TRY(cudaEventCreateWithFlags(&self->done, cudaEventDisableTiming));
    CUDA_TRY(cudaHostAlloc((void **)&self->pinned, sizeof *self->pinned, cudaHostAllocMapped));
    CUDA_TRY(cudaMalloc((void **)&self->first_bad, sizeof *self->first_bad));
    return clear_first_bad(self, err);
}

gpusum_status gpu_store_open(struct store **store, const struct store_site *site, gpusum_error *err)
{
    static const struct store_ops ops = {IN_GPU_MEMORY, close_store, allocate, release,
                                         put,           get,         run};
    struct gpu_store *self = malloc(sizeof *self);
    if (!self)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    *self = (struct gpu_store){.store = {&ops, *site}};
    if (judge(self, begin(self, err) || open_parts(self, err), err)) {
        close_store(&self->store);
        return err->status;
    }
    timeline_track(site->device->timeline, (struct track){site->device->gpu, TRACK_TOTALS, 0});
    *store = &self->store;
    return GPUSUM_OK;
}
