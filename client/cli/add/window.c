#include "client/cli/add/window.h"

#include <sys/mman.h>

#include "common/copy.h"
#include "common/util.h"

/* The kernel may map this much of a file at a time. */
#define HUGE_PAGE (2 * MIB)

void window_open(struct window *window, int fd, size_t size)
{
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return;
    madvise(data, size, MADV_HUGEPAGE);
    *window = (struct window){data, size};
}

bool window_write(const struct window *window, const void *from, size_t offset, size_t bytes)
{
    if (!window->data)
        return false;
    size_t start = offset - offset % HUGE_PAGE;
    size_t length = MIN(roundup(offset + bytes, HUGE_PAGE), window->size) - start;
    /* This fails where touching the pages would raise SIGBUS. */
    bool ready = madvise(window->data + start, length, MADV_POPULATE_WRITE) == 0;
    if (ready)
        copy_streaming(window->data + offset, from, bytes);
    /* The data stays in the page cache, and stops counting as ours. */
    madvise(window->data + start, length, MADV_DONTNEED);
    return ready;
}

void window_close(struct window *window)
{
    if (window->data)
        munmap(window->data, window->size);
    window->data = NULL;
}
