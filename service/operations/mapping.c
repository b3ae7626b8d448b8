#include "service/operations/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/error.h"
#include "common/pages.h"
#include "common/units.h"
#include "common/util.h"
#include "service/engine/gpu.h"
#include "service/observe/log.h"

static size_t in_whole_pages(size_t size)
{
    return roundup(size, (size_t)getpagesize());
}

/* A file that could shrink, or one of huge pages that could run out, would kill us with SIGBUS. */
static gpusum_status check_memfd(int memfd, struct stat *file, gpusum_error *err)
{
    struct statfs system;
    int seals = fcntl(memfd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(memfd, &system) ||
        system.f_type != TMPFS_MAGIC || fstat(memfd, file))
        return FAIL(err, GPUSUM_INVALID,
                    "a block must be a memfd of ordinary pages, sealed with F_SEAL_SHRINK");
    return file->st_size ? GPUSUM_OK : FAIL(err, GPUSUM_INVALID, "the block is empty");
}

/* `taken` is the size, rounded up. */
static gpusum_status reserve(struct gauge *memory, const char *setting, size_t size, size_t taken,
                             gpusum_error *err)
{
    size_t used = memory->used;
    do {
        if (taken > memory->limit - used)
            return FAIL(err, GPUSUM_LIMIT,
                        "a block of %zu bytes does not fit: %zu are left of %s, %s", size,
                        memory->limit - used, setting, size_format(memory->limit).text);
    } while (!atomic_compare_exchange_weak(&memory->used, &used, used + taken));
    return GPUSUM_OK;
}

static gpusum_status map_and_pin(char **mapped, int memfd, size_t size, int gpu, gpusum_error *err)
{
    char *data = pages_map(memfd, size);
    if (!data)
        return FAIL(err, GPUSUM_INVALID, "cannot map the block for writing: %m");
    pages_populate(data, size); /* here, not under CUDA's lock, which requests need too */
    if (gpu >= 0 && gpu_pin(gpu, data, size, err)) {
        pages_unmap(data, size);
        return FAIL(err, err->status, "cannot pin %zu bytes: %s", size, err->message);
    }
    *mapped = data;
    return GPUSUM_OK;
}

gpusum_status mapping_open(struct mapping *mapping, int memfd, int gpu, struct gauge *memory,
                           gpusum_error *err)
{
    struct stat file;
    gpusum_status status;
    if ((status = check_memfd(memfd, &file, err)) ||
        (status = reserve(memory, "limits.shared_memory", (size_t)file.st_size,
                          in_whole_pages((size_t)file.st_size), err)))
        return status;
    *mapping = (struct mapping){.size = (size_t)file.st_size, .inode = file.st_ino};
    status = map_and_pin(&mapping->data, memfd, in_whole_pages(mapping->size), gpu, err);
    if (status)
        memory->used -= in_whole_pages(mapping->size);
    return status;
}

static gpusum_status check_loan(const struct wire_loan *loan, int gpu, gpusum_error *err)
{
    struct wire_uuid ours;
    if (!loan->size || loan->size > WIRE_MAX_SHARED)
        return FAIL(err, GPUSUM_INVALID, "a GPU block has 1 byte to 1 TiB");
    if (gpu < 0)
        return FAIL(err, GPUSUM_INVALID, "this worker has no GPU to lend memory on");
    if (gpu_uuid(gpu, ours.bytes, err))
        return err->status = GPUSUM_INVALID;
    if (memcmp(&ours, &loan->gpu, sizeof ours) != 0)
        return FAIL(err, GPUSUM_INVALID, "this worker lends memory on another GPU, its cuda:%d",
                    gpu);
    return GPUSUM_OK;
}

gpusum_status mapping_lend(struct mapping *mapping, const struct wire_loan *loan, int gpu,
                           struct gauge *memory, int *fd, gpusum_error *err)
{
    size_t taken = wire_loan_size(loan->size);
    if (check_loan(loan, gpu, err) || reserve(memory, "limits.gpu_memory", loan->size, taken, err))
        return err->status;
    *mapping = (struct mapping){.size = loan->size, .on_gpu = true};
    if (!gpu_lend(gpu, taken, &mapping->data, fd, err))
        return GPUSUM_OK;
    memory->used -= taken;
    return FAIL(err, GPUSUM_LIMIT, "cannot lend %zu bytes of GPU memory: %s", mapping->size,
                err->message);
}

void mapping_close(struct mapping *mapping, int gpu, struct gauge *memory)
{
    if (!mapping->data)
        return;
    if (mapping->on_gpu) {
        gpu_take_back(gpu, mapping->data, wire_loan_size(mapping->size));
        memory->used -= wire_loan_size(mapping->size);
        return;
    }
    gpusum_error err;
    if (gpu >= 0 && gpu_unpin(gpu, mapping->data, in_whole_pages(mapping->size), &err)) {
        /* CUDA still has these addresses: another block mapped there would get this one's pages. */
        log_limited(LOG_LEVEL_ERROR, "cannot unpin a block: %s", err.message);
        return;
    }
    pages_unmap(mapping->data, in_whole_pages(mapping->size));
    memory->used -= in_whole_pages(mapping->size);
}
