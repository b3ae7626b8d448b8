#include "client/cli/add/mapped_file.h"

#include <sys/mman.h>

#include "common/copy.h"
#include "common/pages.h"

void mapped_file_open(struct mapped_file *file, int fd, size_t size)
{
    char *data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return;
    /* Each fault is to bring in one huge page. With read-ahead, a thread would also zero the next
     * one while the thread that is to fill it waits. */
    if (madvise(data, size, MADV_HUGEPAGE) == 0)
        madvise(data, size, MADV_RANDOM);
    *file = (struct mapped_file){data, size};
}

bool mapped_file_write(const struct mapped_file *file, const void *from, size_t offset,
                       size_t bytes)
{
    if (!file->data || offset % HUGE_PAGE || bytes % HUGE_PAGE)
        return false;
    char *to = file->data + offset;
    /* This fails where touching the pages would raise SIGBUS. */
    bool ready = madvise(to, bytes, MADV_POPULATE_WRITE) == 0;
    if (ready)
        copy_streaming(to, from, bytes);
    /* The data stays in the page cache, and stops counting as ours. */
    madvise(to, bytes, MADV_DONTNEED);
    return ready;
}

void mapped_file_close(struct mapped_file *file)
{
    if (file->data)
        munmap(file->data, file->size);
    file->data = nullptr;
}
