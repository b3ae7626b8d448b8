#include "service/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/error.h"
#include "common/units.h"
#include "common/util.h"
#include "service/gpu.h"
#include "service/log.h"

static size_t in_whole_pages(size_t size)
{
    return roundup(size, (size_t)getpagesize());
}

/* A file that could shrink, or one of huge pages that could run out, would kill us with SIGBUS. */
static gpusum_status check_memfd(int memfd, size_t *size, gpusum_error *err)
{
    struct statfs system;
    struct stat file;
    int seals = fcntl(memfd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(memfd, &system) ||
        system.f_type != TMPFS_MAGIC || fstat(memfd, &file))
        return FAIL(err, GPUSUM_INVALID,
                    "a block must be a memfd of ordinary pages, sealed with F_SEAL_SHRINK");
    *size = (size_t)file.st_size;
    return *size ? GPUSUM_OK : FAIL(err, GPUSUM_INVALID, "the block is empty");
}

gpusum_status mapping_open(struct mapping *mapping, int memfd, int gpu, struct gauge *memory,
                           gpusum_error *err)
{
    size_t size;
    if (check_memfd(memfd, &size, err))
        return GPUSUM_INVALID;
    size_t pages = in_whole_pages(size), room = memory->limit - memory->used;
    if (pages > room)
        return FAIL(err, GPUSUM_LIMIT,
                    "a block of %zu bytes does not fit: %zu are left of limits.shared_memory, %s",
                    size, room, size_format(memory->limit).text);

    char *data = mmap(NULL, pages, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (data == MAP_FAILED)
        return FAIL(err, GPUSUM_INVALID, "cannot map the block for writing: %m");
    host_populate(data, pages); /* here, not under CUDA's lock, which requests need too */
    if (gpu >= 0 && gpu_pin(gpu, data, pages, err)) {
        munmap(data, pages);
        return FAIL(err, GPUSUM_LIMIT, "cannot pin %zu bytes: %s", size, err->message);
    }
    memory->used += pages;
    *mapping = (struct mapping){data, size};
    return GPUSUM_OK;
}

void mapping_close(struct mapping *mapping, int gpu, struct gauge *memory)
{
    if (!mapping->data)
        return;
    gpusum_error err;
    if (gpu >= 0 && gpu_unpin(gpu, mapping->data, &err)) {
        /* CUDA still has these addresses: another block mapped there would get this one's pages. */
        log_limited(LOG_LEVEL_ERROR, "cannot unpin a block: %s", err.message);
        return;
    }
    munmap(mapping->data, in_whole_pages(mapping->size));
    memory->used -= in_whole_pages(mapping->size);
}
