#include "service/engine/cuda/setup.h"

#include <stdlib.h>

#include "service/engine/cuda/requirements.h"
#include "service/engine/store.h"

/* In bytes of operands and result. Shorter copies leave the link idle between them. */
constexpr size_t LEAST_PIECE = 3 * MIB;

/* Room for eight operands of the default slot_size, so each copy is as long as a pair's. */
constexpr size_t ROOMY_SLOT_IN = 64 * MIB;

/* The sockets, not the link, limit staged pieces: larger ones would only pin more memory. */
constexpr size_t MOST_STAGED = 4 * MIB;

/* Twice this has aligned room for the most operands that a sum may have. */
constexpr size_t LEAST_STAGED = (size_t)GPUSUM_MAX_OPERANDS * OPERAND_ALIGNMENT / 2;

static gpusum_status open_slot(const struct gpu_setup *gpu, struct slot *slot, gpusum_error *err)
{
    CUDA_TRY(cudaStreamCreateWithFlags(&slot->stream, cudaStreamNonBlocking));
    CUDA_TRY(cudaMalloc((void **)&slot->in, gpu->slot_in));
    CUDA_TRY(cudaMalloc((void **)&slot->out, gpu->slot_out));
    CUDA_TRY(cudaMalloc((void **)&slot->table, TABLE_ROOM));
    return GPUSUM_OK;
}

static void close_slot(struct slot *slot)
{
    if (slot->stream)
        cudaStreamDestroy(slot->stream);
    cudaFree(slot->in);
    cudaFree(slot->out);
    cudaFree(slot->table);
    pthread_mutex_destroy(&slot->enqueuing);
}

/* The bytes that each thread pins for a result. It pins twice as many for operands. */
static size_t stage_size(const struct device *device, size_t slot_size, unsigned threads)
{
    size_t share = device->staging_limit / threads / 3;
    return MIN(slot_size, clamp(share - share % LEAST_STAGED, LEAST_STAGED, MOST_STAGED));
}

static size_t staging_size(const struct gpu_setup *gpu)
{
    return gpu->stage_in + gpu->stage_out + TABLE_ROOM + sizeof *gpu->stagings->fetched +
           sizeof *gpu->stagings->any_bad;
}

static gpusum_status open_staging(const struct gpu_setup *gpu, struct staging *staging,
                                  gpusum_error *err)
{
    CUDA_TRY(cudaHostAlloc((void **)&staging->in, staging_size(gpu), cudaHostAllocMapped));
    staging->out = staging->in + gpu->stage_in;
    staging->table = (struct cuda_operand *)(staging->out + gpu->stage_out);
    staging->fetched = (unsigned long long *)(staging->table + GPUSUM_MAX_OPERANDS);
    staging->any_bad = (int *)(staging->fetched + 1);
    *staging->any_bad = 0;

    CUDA_TRY(cudaMalloc((void **)&staging->first_bad, sizeof *staging->first_bad));
    cudaStream_t stream = gpu->slots[0].stream;
    CUDA_TRY(cudaMemsetAsync(staging->first_bad, 0xff, sizeof *staging->first_bad, stream));
    CUDA_TRY(cudaStreamSynchronize(stream));

    unsigned flags =
        cudaEventBlockingSync | (gpu->setup.device->timeline ? 0 : cudaEventDisableTiming);
    for (int mark = 0; mark < MARK_COUNT; mark++)
        CUDA_TRY(cudaEventCreateWithFlags(&staging->marks[mark], flags));
    CUDA_TRY(cudaEventCreateWithFlags(&staging->polled, cudaEventDisableTiming));
    return GPUSUM_OK;
}

static void close_staging(struct staging *staging)
{
    for (int mark = 0; mark < MARK_COUNT && staging->marks[mark]; mark++)
        cudaEventDestroy(staging->marks[mark]);
    if (staging->polled)
        cudaEventDestroy(staging->polled);
    cudaFree(staging->first_bad);
    cudaFreeHost(staging->in);
}

static gpusum_status open_parts(struct gpu_setup *gpu, gpusum_error *err)
{
    const struct device *device = gpu->setup.device;
    for (unsigned i = 0; i < gpu->slot_count; i++) {
        if (open_slot(gpu, &gpu->slots[i], err))
            return GPUSUM_DEVICE;
        timeline_track(device->timeline, (struct track){device->gpu, TRACK_STREAM, i});
    }
    for (unsigned i = 0; i < gpu->setup.threads; i++) {
        if (open_staging(gpu, &gpu->stagings[i], err))
            return GPUSUM_DEVICE;
        timeline_track(device->timeline, (struct track){device->gpu, TRACK_STAGING, i});
    }
    CUDA_TRY(cudaEventCreateWithFlags(&gpu->anchor.event, cudaEventDefault));
    CUDA_TRY(cudaEventRecord(gpu->anchor.event, gpu->slots[0].stream));
    CUDA_TRY(cudaEventSynchronize(gpu->anchor.event));
    gpu->anchor.time = clock_now();
    return GPUSUM_OK;
}

static void free_setup(struct gpu_setup *gpu)
{
    free(gpu->slots);
    free(gpu->stagings);
    free(gpu);
}

static void close_setup(struct device_setup *setup)
{
    struct gpu_setup *gpu = CONTAINER_OF(setup, struct gpu_setup, setup);
    cudaSetDevice(setup->device->gpu);
    if (gpu->anchor.event)
        cudaEventDestroy(gpu->anchor.event);
    pthread_mutex_destroy(&gpu->anchor.lock);
    for (unsigned i = 0; i < setup->threads; i++)
        close_staging(&gpu->stagings[i]);
    for (unsigned i = 0; i < gpu->slot_count; i++)
        close_slot(&gpu->slots[i]);
    setup->device->counters->slots -= gpu->slot_count;
    setup->device->counters->pinned -= setup->threads * staging_size(gpu);
    free_setup(gpu);
}

static gpusum_status open_setup(struct device_setup **setup, const struct device *device,
                                const struct pipeline_config *config, unsigned threads,
                                gpusum_error *err)
{
    if (gpu_load_kernels(device->gpu, err))
        return GPUSUM_DEVICE;
    struct gpu_setup *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    size_t slot_size = config->slot_size / OPERAND_ALIGNMENT * OPERAND_ALIGNMENT;
    size_t staged = stage_size(device, slot_size, threads);
    *gpu = (struct gpu_setup){
        .setup = {device, threads, config->streams, LEAST_PIECE},
        .block_size = config->block_size,
        .slot_count = config->streams,
        .slot_in = clamp(ROOMY_SLOT_IN, 2 * slot_size, 8 * slot_size),
        .slot_out = slot_size,
        .stage_in = 2 * staged,
        .stage_out = staged,
        .slots = calloc(config->streams, sizeof *gpu->slots),
        .stagings = calloc(threads, sizeof *gpu->stagings),
    };
    if (!gpu->slots || !gpu->stagings) {
        free_setup(gpu);
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    }
    pthread_mutex_init(&gpu->anchor.lock, nullptr);
    for (unsigned i = 0; i < gpu->slot_count; i++)
        pthread_mutex_init(&gpu->slots[i].enqueuing, nullptr);
    device->counters->slots += gpu->slot_count;
    device->counters->pinned += threads * staging_size(gpu);

    if (open_parts(gpu, err)) {
        close_setup(&gpu->setup);
        return GPUSUM_DEVICE;
    }
    *setup = &gpu->setup;
    return GPUSUM_OK;
}

const struct device_ops gpu_ops = {open_setup, close_setup, gpu_capacity, gpu_run, gpu_store_open};
