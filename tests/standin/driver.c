/* A stand-in for the driver of common/gpu_driver.h, with two GPUs whose memory is memfds.
 *
 * In a client, touching an address on a GPU is a segmentation fault, as it really is: the bytes are
 * mapped elsewhere. A stream does its work only when it is waited for, so a missing wait gives
 * wrong bytes. In a worker, the bytes are at their address, where the stand-in kernels use them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/gpu_driver.h"
#include "common/list.h"
#include "common/util.h"

#ifdef STANDIN_WITH_RUNTIME
#include "tests/standin/standin.h"
#endif

#define X(name, suffix, parameters)                                                                \
    __attribute__((visibility("default"))) int name##suffix parameters;
GPU_DRIVER_FUNCTIONS(X)
#undef X

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_CONTEXT = 201 };
enum { GPUS = 2, GRANULE = 2 << 20, POISON = 0xa5, MOST_PUSHED = 4 };

struct mapping {
    struct link link;
    char *address, *bytes;
    size_t size;
    int device;
};

struct work {
    struct link link;
    void *stream;
    char *to;
    const char *from; /* NULL for a fill */
    int fill;
    size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link mappings = {&mappings, &mappings}, queued = {&queued, &queued};
static int contexts[GPUS] = {0, 1}; /* each is its GPU's number */
static thread_local int pushed[MOST_PUSHED], depth;

static void *checked(void *memory)
{
    if (!memory || memory == MAP_FAILED) {
        perror("stand-in driver");
        abort();
    }
    return memory;
}

static struct mapping *find(const void *address)
{
    struct mapping *found = nullptr;
    pthread_mutex_lock(&lock);
    LIST_EACH (struct mapping, mapping, &mappings, link)
        if ((uintptr_t)address - (uintptr_t)mapping->address < mapping->size)
            found = mapping;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Where the bytes at an address really are. NULL if they run past the end of their mapping. */
static char *bytes_at(const void *address, size_t size)
{
    const struct mapping *mapping = find(address);
    if (!mapping)
        return (char *)address;
    size_t offset = (size_t)((const char *)address - mapping->address);
    return size <= mapping->size - offset ? mapping->bytes + offset : nullptr;
}

int cuInit(unsigned)
{
    return 0;
}

int cuGetErrorName(int error, const char **name)
{
    *name = error == INVALID_DEVICE    ? "CUDA_ERROR_INVALID_DEVICE"
            : error == INVALID_CONTEXT ? "CUDA_ERROR_INVALID_CONTEXT"
                                       : "CUDA_ERROR_INVALID_VALUE";
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    memset(uuid, 'a' + device, 16);
    return device >= 0 && device < GPUS ? 0 : INVALID_DEVICE;
}

/* Contexts. */

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = &contexts[device];
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int)
{
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (depth == MOST_PUSHED)
        return INVALID_CONTEXT;
    pushed[depth++] = *(int *)context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (!depth)
        return INVALID_CONTEXT;
    *context = &contexts[pushed[--depth]];
    return 0;
}

/* Streams. */

static int enqueue(struct work work)
{
    if (!depth)
        return INVALID_CONTEXT;
    struct work *copy = memcpy(checked(malloc(sizeof work)), &work, sizeof work);
    pthread_mutex_lock(&lock);
    list_append(&queued, &copy->link);
    pthread_mutex_unlock(&lock);
    return 0;
}

static int run_queued(const void *stream, bool of_all_streams)
{
    pthread_mutex_lock(&lock);
    LIST_EACH (struct work, work, &queued, link) {
        if (!of_all_streams && work->stream != stream)
            continue;
        if (work->from)
            memcpy(work->to, work->from, work->size);
        else
            memset(work->to, work->fill, work->size);
        list_remove(&work->link);
        free(work);
    }
    pthread_mutex_unlock(&lock);
    return depth ? 0 : INVALID_CONTEXT;
}

int cuStreamCreate(void **stream, unsigned)
{
    *stream = checked(malloc(1));
    return 0;
}

int cuStreamDestroy_v2(void *stream)
{
    free(stream);
    return 0;
}

int cuStreamSynchronize(void *stream)
{
    return run_queued(stream, false);
}

int cuCtxSynchronize(void)
{
    return run_queued(nullptr, true);
}

int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream)
{
    struct work work = {.stream = stream, bytes_at(to, size), bytes_at(from, size), .size = size};
    return work.to && work.from ? enqueue(work) : INVALID_VALUE;
}

int cuMemsetD8Async(void *to, unsigned char value, size_t size, void *stream)
{
    struct work work = {.stream = stream, bytes_at(to, size), .fill = value, size};
    return work.to ? enqueue(work) : INVALID_VALUE;
}

/* Memory. The handle of an allocation is its memfd. */

int cuPointerGetAttributes(unsigned count, const int *names, void **values, const void *at)
{
    const struct mapping *mapping = find(at);
    for (unsigned i = 0; mapping && i < count; i++)
        *(int *)values[i] =
            names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : mapping->device;
    return 0;
}

static int new_memory(size_t size)
{
    int fd = memfd_create("standin-gpu", MFD_CLOEXEC);
    char *bytes = checked(
        ftruncate(fd, (off_t)size) ? nullptr : mmap(nullptr, size, PROT_WRITE, MAP_SHARED, fd, 0));
    munmap(memset(bytes, POISON, size), size);
    return fd;
}

int cuMemCreate(uint64_t *memory, size_t size, const struct cu_allocation *, uint64_t)
{
    if (!size || size % GRANULE)
        return INVALID_VALUE;
    *memory = (uint64_t)new_memory(size);
    return 0;
}

int cuMemRelease(uint64_t memory)
{
    return close((int)memory) ? INVALID_VALUE : 0;
}

int cuMemExportToShareableHandle(int *fd, uint64_t memory, int, uint64_t)
{
    *fd = fcntl((int)memory, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? INVALID_VALUE : 0;
}

int cuMemImportFromShareableHandle(uint64_t *memory, intptr_t fd, int)
{
    int copy = fcntl((int)fd, F_DUPFD_CLOEXEC, 0);
    *memory = (uint64_t)copy;
    return copy < 0 ? INVALID_VALUE : 0;
}

int cuMemAddressReserve(char **data, size_t size, size_t, char *, uint64_t)
{
    *data = checked(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return 0;
}

int cuMemAddressFree(char *data, size_t size)
{
    return munmap(data, size) ? INVALID_VALUE : 0;
}

int cuMemMap(char *data, size_t size, size_t, uint64_t memory, uint64_t)
{
    const int access = PROT_READ | PROT_WRITE;
    struct stat file;
    if (fstat((int)memory, &file) || (size_t)file.st_size != size)
        return INVALID_VALUE;
    struct mapping *mapping = checked(malloc(sizeof *mapping));
    *mapping = (struct mapping){.address = data, .size = size};
#ifdef STANDIN_WITH_RUNTIME
    mapping->bytes = checked(mmap(data, size, access, MAP_SHARED | MAP_FIXED, (int)memory, 0));
    memory_note_mapped(data, size);
#else
    mapping->bytes = checked(mmap(nullptr, size, access, MAP_SHARED, (int)memory, 0));
#endif
    pthread_mutex_lock(&lock);
    list_append(&mappings, &mapping->link);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuMemSetAccess(char *data, size_t, const struct cu_access *access, size_t)
{
    find(data)->device = access->location.device;
    return 0;
}

int cuMemUnmap(char *data, size_t size)
{
    struct mapping *mapping = find(data);
    if (!mapping || mapping->size != size)
        return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    list_remove(&mapping->link);
    pthread_mutex_unlock(&lock);
#ifdef STANDIN_WITH_RUNTIME
    memory_note_unmapped(data);
#else
    munmap(mapping->bytes, size);
#endif
    free(mapping);
    return 0;
}

int cuMemAlloc_v2(char **data, size_t size)
{
    if (!depth)
        return INVALID_CONTEXT;
    uint64_t memory = (uint64_t)new_memory(size);
    cuMemAddressReserve(data, size, 0, nullptr, 0);
    cuMemMap(*data, size, 0, memory, 0);
    find(*data)->device = pushed[depth - 1];
    return cuMemRelease(memory);
}

int cuMemFree_v2(char *data)
{
    size_t size = find(data)->size;
    cuMemUnmap(data, size);
    return cuMemAddressFree(data, size);
}
