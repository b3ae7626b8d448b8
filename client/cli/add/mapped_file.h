/* A file mapped for writing, so that many threads can fill it at once.
 *
 * The kernel admits one thread at a time to write() on a file, and with many cores that one thread
 * sets the speed of the whole sum. Page faults run in parallel, which doubles the speed on 16
 * cores. They cost more in all, since a mapped page is zeroed before it is filled: about a quarter
 * more than write() on ext4, and a half more on tmpfs. */
#ifndef CLIENT_CLI_ADD_MAPPED_FILE_H
#define CLIENT_CLI_ADD_MAPPED_FILE_H

#include <stddef.h>

struct mapped_file {
    char *data; /* NULL while closed */
    size_t size;
};

/* The file's space on the disk must be reserved. If it cannot be mapped, it stays closed. */
void mapped_file_open(struct mapped_file *file, int fd, size_t size);

/* Writes whole huge pages only. False if nothing was written; write() then either works or tells
 * why not. */
bool mapped_file_write(const struct mapped_file *file, const void *from, size_t offset,
                       size_t bytes);

void mapped_file_close(struct mapped_file *file);

#endif
