/* A file mapped for writing, through which many threads can fill its pages at once. */
#ifndef CLIENT_CLI_ADD_WINDOW_H
#define CLIENT_CLI_ADD_WINDOW_H

#include <stdbool.h>
#include <stddef.h>

struct window {
    char *data; /* NULL while closed */
    size_t size;
};

/* The file's blocks must be reserved. If it cannot be mapped, the window stays closed. */
void window_open(struct window *window, int fd, size_t size);

/* False if nothing was written; write() then either works or tells why not. */
bool window_write(const struct window *window, const void *from, size_t offset, size_t bytes);

void window_close(struct window *window);

#endif
