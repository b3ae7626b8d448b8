/* Device and pinned memory: all of it ordinary, but each region is known, as are its users. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/standin/standin.h"

enum { POISON = 0xa5, ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

struct region {
    struct link link;
    enum memory kind;
    int device;
    uintptr_t start;
    size_t bytes;
    size_t poisoned; /* bytes from the start */
    int users;       /* operations that have not ended */
};

static struct link regions = {&regions, &regions};

/* A region that shares a byte with these. */
static struct region *find(const void *pointer, size_t bytes)
{
    uintptr_t start = (uintptr_t)pointer;
    LIST_EACH (struct region, region, &regions, link)
        if (start < region->start ? region->start - start < bytes
                                  : start - region->start < region->bytes)
            return region;
    return nullptr;
}

/* Hidden from TSan, which would fault in several times as much memory to record these writes. The
 * compiler would turn a loop that is not volatile into a memset, which TSan sees. */
[[gnu::no_sanitize("thread", "address", "undefined")]] static void poison(void *memory,
                                                                          size_t bytes)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) word;
    char *at = memory, *end = at + bytes;
    for (; at + sizeof(word) <= end; at += sizeof(word))
        *(volatile word *)at = POISON * UINT64_C(0x0101010101010101);
    memset(at, POISON, (size_t)(end - at));
}

/* Only operations reach a GPU's memory, so it is poisoned just before their first use of it. Most
 * of a slot is never used, and to fault it all in would be most of the cost of a short test. */
static void poison_up_to(struct region *region, size_t end)
{
    if (end > region->poisoned) {
        poison((char *)region->start + region->poisoned, end - region->poisoned);
        region->poisoned = end;
    }
}

void memory_claim(const struct call *call, struct op *op, const char *what, unsigned kinds,
                  const void *pointer, size_t bytes)
{
    struct region *region = find(pointer, 1);
    REQUIRE(call, region && (region->kind & kinds), "%s (%p) is not in %s memory", what, pointer,
            kinds == MEMORY_DEVICE ? "device" : "pinned");
    REQUIRE(call, bytes <= region->bytes - ((uintptr_t)pointer - region->start),
            "%s (%zu bytes at %p) runs past the end of its memory", what, bytes, pointer);
    if (region->kind == MEMORY_DEVICE) {
        require_current(call, what, region->device);
        poison_up_to(region, (uintptr_t)pointer - region->start + bytes);
    }
    if (op->region_count && op->regions[op->region_count - 1] == region)
        return;
    REQUIRE(call, op->region_count < COUNT_OF(op->regions), "too many regions for the stand-in");
    op->regions[op->region_count++] = region;
}

bool memory_in_use(int device)
{
    LIST_EACH (struct region, region, &regions, link)
        if (region->device == device)
            return true;
    return false;
}

void memory_count_user(const struct op *op, int change)
{
    for (unsigned i = 0; i < op->region_count; i++)
        op->regions[i]->users += change;
}

static cudaError_t add(const char *name, enum memory kind, void *pointer, size_t bytes)
{
    struct call call = call_begin(name);
    REQUIRE(&call, pointer && bytes, "the memory is empty");
    REQUIRE(&call, !find(pointer, bytes), "%zu bytes at %p overlap memory that CUDA already knows",
            bytes, pointer);
    if (kind == MEMORY_DEVICE && standin_gpu_is(call.device, "full") && memory_in_use(call.device))
        call.error = cudaErrorMemoryAllocation; /* there is room for one allocation */
    if (!call.error) {
        struct region *region = malloc(sizeof *region);
        REQUIRE(&call, region, "out of memory");
        *region = (struct region){
            .kind = kind, .device = call.device, .start = (uintptr_t)pointer, .bytes = bytes};
        list_append(&regions, &region->link);
    }
    return call_end(&call);
}

/* Pinned memory is resident from the start. Huge pages make that several times as quick. */
static void *obtain_pinned(size_t bytes)
{
    void *memory;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : ALIGNMENT, bytes))
        return nullptr;
    if (huge)
        madvise(memory, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    poison(memory, bytes);
    return memory;
}

/* A GPU's memory is not the worker's own, so it is mapped as shared, which its ceiling
 * leaves out. */
static void *obtain(enum memory kind, size_t bytes)
{
    if (kind != MEMORY_DEVICE)
        return obtain_pinned(bytes);
    void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? nullptr : memory;
}

static void give_back(enum memory kind, void *memory, size_t bytes)
{
    if (kind == MEMORY_DEVICE)
        munmap(memory, bytes);
    else if (kind == MEMORY_PINNED)
        free(memory);
}

/* Also on a failed GPU, so that a leak checker has nothing to say. */
static cudaError_t forget(const char *name, enum memory kind, void *pointer, bool frees)
{
    struct call call = call_begin(name);
    if (pointer || kind == MEMORY_REGISTERED) {
        struct region *region = find(pointer, 1);
        REQUIRE(&call, region && region->kind == kind && region->start == (uintptr_t)pointer,
                "%p does not start memory of that kind", pointer);
        REQUIRE(&call, !region->users, "queued work still uses %p", pointer);
        if (kind == MEMORY_DEVICE)
            require_current(&call, "the memory", region->device);
        if (frees)
            give_back(kind, pointer, region->bytes);
        list_remove(&region->link);
        free(region);
    }
    return call_end(&call);
}

static cudaError_t drop(const char *name, enum memory kind, void *pointer)
{
    return forget(name, kind, pointer, true);
}

static cudaError_t allocate(const char *name, enum memory kind, void **pointer, size_t bytes)
{
    void *memory = bytes > GPU_MEMORY ? nullptr : obtain(kind, bytes);
    if (!memory) {
        struct call call = call_begin(name);
        call.error = cudaErrorMemoryAllocation;
        return call_end(&call);
    }
    cudaError_t error = add(name, kind, memory, bytes);
    if (error)
        give_back(kind, memory, bytes);
    else
        *pointer = memory;
    return error;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes)
{
    return allocate(__func__, MEMORY_DEVICE, pointer, bytes);
}

void memory_note_mapped(void *pointer, size_t bytes)
{
    add("cuMemMap", MEMORY_DEVICE, pointer, bytes);
}

void memory_note_unmapped(void *pointer)
{
    forget("cuMemUnmap", MEMORY_DEVICE, pointer, false);
}

cudaError_t cudaFree(void *pointer)
{
    return drop(__func__, MEMORY_DEVICE, pointer);
}

/* With unified addressing all pinned memory is portable and mapped, whatever the flags. */
cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned)
{
    return allocate(__func__, MEMORY_PINNED, pointer, bytes);
}

cudaError_t cudaFreeHost(void *pointer)
{
    return drop(__func__, MEMORY_PINNED, pointer);
}

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags)
{
    REQUIRE(&(struct call){.name = __func__}, flags == cudaHostRegisterPortable,
            "other GPUs could not use memory that is not portable");
    return add(__func__, MEMORY_REGISTERED, pointer, bytes);
}

cudaError_t cudaHostGetDevicePointer(void **address, void *pointer, unsigned flags)
{
    struct call call = call_begin(__func__);
    const struct region *region = find(pointer, 1);
    REQUIRE(&call, region && region->kind != MEMORY_DEVICE && !flags, "%p is not pinned", pointer);
    *address = pointer;
    return call_end(&call);
}

cudaError_t cudaHostUnregister(void *pointer)
{
    return drop(__func__, MEMORY_REGISTERED, pointer);
}
