#include "service/totals/buffers.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/units.h"
#include "service/config/memory_budget.h"

constexpr nanos SPARE_LASTS = 3 * SECOND;

/* A GPU is left a quarter of its memory, for sums and for other programs. The host is left half of
 * its own, or of what a container has beside the requests. */
static size_t default_limit(const struct config *config, const struct device *device)
{
    if (device_is_gpu(device))
        return device->memory / 4 * 3;
    size_t host = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t container = memory_budget().clients;
    return MIN(host, minus_or_zero(container, 2 * config->limits.memory)) / 2;
}

void buffers_init(struct buffers *buffers, const struct config *config, struct engine *engine,
                  struct totals_stats *stats)
{
    *buffers = (struct buffers){engine, stats, .patience = config->limits.device};
    list_init(&buffers->spares);
    stats->memory.limit = config->totals.memory
                              ? config->totals.memory
                              : default_limit(config, engine->devices.items) / MIB * MIB;
}

static size_t host_bytes(const struct buffer *buffer)
{
    return sizeof *buffer + (buffer->store->ops->memory == IN_GPU_MEMORY ? 0 : buffer->size);
}

static void release(struct buffers *buffers, struct buffer *buffer)
{
    list_remove(&buffer->link);
    buffer->store->ops->release(buffer->store, buffer->data, buffer->size);
    buffers->stats->memory.used -= buffer->size;
    buffers->stats->host_bytes -= host_bytes(buffer);
    free(buffer);
}

void buffers_trim(struct buffers *buffers, nanos now)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a spare that was freed has left the list. */
    LIST_EACH (struct buffer, spare, &buffers->spares, link) {
        if (now - spare->spare_since < SPARE_LASTS)
            return;
        release(buffers, spare);
    }
}

void buffers_close(struct buffers *buffers)
{
    buffers_trim(buffers, NEVER);
    for (size_t i = 0; i < COUNT_OF(buffers->stores); i++)
        if (buffers->stores[i])
            buffers->stores[i]->ops->close(buffers->stores[i]);
}

gpusum_status buffers_store(struct buffers *buffers, size_t bytes, struct store **store,
                            gpusum_error *err)
{
    struct engine *engine = buffers->engine;
    bool on_gpu = engine->devices.gpus && bytes && bytes >= engine->cpu_below;
    const struct device *device = on_gpu ? engine->devices.items : devices_cpu(&engine->devices);
    const struct store_site site = {engine, device, buffers->patience};
    if (!buffers->stores[on_gpu] && device->ops->open_store(&buffers->stores[on_gpu], &site, err))
        return err->status;
    *store = buffers->stores[on_gpu];
    return GPUSUM_OK;
}

/* The newest is the likeliest to be in a cache, and lets the oldest expire. */
static struct buffer *find_spare(struct buffers *buffers, const struct store *store, size_t size)
{
    for (struct link *at = buffers->spares.prev; at != &buffers->spares; at = at->prev) {
        struct buffer *spare = CONTAINER_OF(at, struct buffer, link);
        if (spare->store == store && spare->size == size) {
            list_remove(at);
            return spare;
        }
    }
    return nullptr;
}

static gpusum_status allocate(struct buffers *buffers, struct store *store, size_t size,
                              struct buffer **made, gpusum_error *err)
{
    struct gauge *memory = &buffers->stats->memory;
    LIST_EACH (struct buffer, spare, &buffers->spares, link)
        if (memory->used + size > memory->limit)
            release(buffers, spare);
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return FAIL(err, GPUSUM_BUSY, "the worker is out of memory");
    *buffer = (struct buffer){store, .size = size};
    list_init(&buffer->link);
    gpusum_status status = store->ops->allocate(store, size, &buffer->data, err);
    if (status == GPUSUM_LIMIT) { /* other programs have some of the device */
        buffers_trim(buffers, NEVER);
        status = store->ops->allocate(store, size, &buffer->data, err);
    }
    if (status) {
        free(buffer);
        return err->status = status == GPUSUM_LIMIT && buffers->passing ? GPUSUM_WAITING : status;
    }
    memory->used += size;
    buffers->stats->host_bytes += host_bytes(buffer);
    *made = buffer;
    return GPUSUM_OK;
}

gpusum_status buffers_take(struct buffers *buffers, struct store *store, size_t size, bool lasting,
                           struct buffer **buffer, gpusum_error *err)
{
    size_t limit = buffers->stats->memory.limit;
    size = buffer_size(size);
    if (buffers->lasting + size > limit)
        return FAIL(err, GPUSUM_LIMIT,
                    "it needs %zu bytes, and totals already take %zu of totals.memory, %s", size,
                    buffers->lasting, size_format(limit).text);
    if (buffers->lasting + buffers->passing + size > limit)
        return err->status = GPUSUM_WAITING;
    if (!(*buffer = find_spare(buffers, store, size)) &&
        allocate(buffers, store, size, buffer, err))
        return err->status;
    (*buffer)->lasting = lasting;
    *(lasting ? &buffers->lasting : &buffers->passing) += size;
    return GPUSUM_OK;
}

void buffers_give_back(struct buffers *buffers, struct buffer *buffer)
{
    if (!buffer)
        return;
    *(buffer->lasting ? &buffers->lasting : &buffers->passing) -= buffer->size;
    buffer->spare_since = clock_now();
    list_append(&buffers->spares, &buffer->link);
}
