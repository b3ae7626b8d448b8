#include "client/lib/chunk.h"

#include <string.h>

#include "common/copy.h"
#include "protocol/names.h"

/* An output this large has left the caches before its caller reads it. So have those of a batch
 * that fills packs this large, though each must be worth a fence. */
constexpr size_t STREAM_JOB = 16 * MIB;
constexpr size_t STREAM_PACK = 512 * KIB;
constexpr size_t STREAM_PART = 2 * KIB;

/* A GPU reads a push this large faster from memory than from the cache that it was written to. */
constexpr size_t STREAM_PUSH = 512 * KIB;

static size_t element_size(const struct chunk *chunk, unsigned index)
{
    return type_size(sum_type_of(&chunk->jobs[0]->spec, index));
}

static void copy(char *to, const char *from, size_t bytes, bool streaming)
{
    if (streaming)
        copy_streaming(to, from, bytes);
    else
        memcpy(to, from, bytes);
}

struct block *chunk_block(const struct chunk *chunk, unsigned index)
{
    struct block *block = chunk->jobs[0]->arrays[index].block;
    return chunk->shares_blocks && block_is_shared(block) ? block : nullptr;
}

char *chunk_start(const struct chunk *chunk, unsigned index)
{
    return chunk->jobs[0]->arrays[index].data + chunk->first * element_size(chunk, index);
}

gpusum_status chunk_gather(const struct chunk *chunk, unsigned index, char *to, bool streaming,
                           gpusum_error *err)
{
    size_t size = element_size(chunk, index);
    if (push_gathers(chunk->jobs[0]))
        return push_gather(job_push(chunk->jobs[0]), chunk->first, to, chunk->count, err);
    const struct gpu *gpu = chunk->jobs[0]->arrays[index].gpu;
    if (gpu)
        return gpu_copy(gpu, to, chunk_start(chunk, index), chunk->count * size, err);
    if (!chunk_is_pack(chunk)) {
        size_t bytes = chunk->count * size;
        copy(to, chunk_start(chunk, index), bytes, chunk->jobs[0]->total && bytes >= STREAM_PUSH);
        return GPUSUM_OK;
    }
    streaming &= chunk->count * size >= STREAM_PACK;
    for (size_t i = 0; i < chunk->job_count; i++) {
        size_t bytes = chunk->jobs[i]->count * size;
        copy(to, chunk->jobs[i]->arrays[index].data, bytes, streaming && bytes >= STREAM_PART);
        to += bytes;
    }
    return GPUSUM_OK;
}

gpusum_status chunk_scatter(const struct chunk *chunk, const char *result, gpusum_error *err)
{
    const struct job *job = chunk->jobs[0];
    size_t size = type_size(job->spec.out_type);
    if (job_out(job)->gpu)
        return gpu_copy(job_out(job)->gpu, chunk_start(chunk, job->spec.operands), result,
                        chunk->count * size, err);
    if (!chunk_is_pack(chunk)) {
        copy(chunk_start(chunk, job->spec.operands), result, chunk->count * size,
             job->count * size >= STREAM_JOB);
        return GPUSUM_OK;
    }
    bool streaming = chunk->count * size >= STREAM_PACK;
    for (size_t i = 0; i < chunk->job_count; i++) {
        size_t bytes = chunk->jobs[i]->count * size;
        copy(job_out(chunk->jobs[i])->data, result, bytes, streaming && bytes >= STREAM_PART);
        result += bytes;
    }
    return GPUSUM_OK;
}

struct wire_request chunk_request(const struct chunk *chunk, uint64_t client)
{
    const struct job *job = chunk->jobs[0];
    return (struct wire_request){
        .operation = job->operation,
        .id = chunk->id,
        .client = client,
        .count = wire_has_arrays(job->operation) ? chunk->count : 0,
        .spec = job->spec,
    };
}
