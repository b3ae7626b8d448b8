#include "common/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/util.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* from Linux 6.1 */
#endif

constexpr size_t SLICE = 4 * MIB;

void *pages_allocate(size_t size)
{
    void *memory;
    if (posix_memalign(&memory, size < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE, MAX(size, 1)))
        return nullptr;
    if (size >= HUGE_PAGE)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

char *pages_map(int memfd, size_t size)
{
    size = roundup(size, (size_t)getpagesize());
    char *room = mmap(nullptr, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return nullptr;
    size_t before = -(uintptr_t)room % HUGE_PAGE;
    char *data =
        mmap(room + before, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd, 0);
    if (data == MAP_FAILED) {
        munmap(room, size + HUGE_PAGE);
        return nullptr;
    }
    if (before)
        munmap(room, before);
    munmap(data + size, HUGE_PAGE - before);
    return data;
}

static void advise_in_slices(char *data, size_t size, int advice)
{
    for (size_t at = 0; at < size; at += SLICE)
        madvise(data + at, MIN(SLICE, size - at), advice);
}

void pages_unmap(char *data, size_t size)
{
    advise_in_slices(data, size, MADV_DONTNEED);
    munmap(data, size);
}

void pages_populate(char *data, size_t size)
{
    advise_in_slices(data, size, MADV_POPULATE_READ);
}

/* A range must have one page before it can be made huge. */
static bool make_huge(char *data)
{
    return madvise(data, 1, MADV_POPULATE_READ) == 0 &&
           madvise(data, HUGE_PAGE, MADV_COLLAPSE) == 0;
}

void pages_populate_huge(char *data, size_t size)
{
    size_t at = 0;
    while (size - at >= HUGE_PAGE && make_huge(data + at))
        at += HUGE_PAGE;
    pages_populate(data + at, size - at);
}
