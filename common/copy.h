#ifndef COMMON_COPY_H
#define COMMON_COPY_H

#include <stddef.h>

/* memcpy for bytes that this core will not read again. It writes past the caches, which spares
 * reading the destination and keeps the sockets' buffers cached. */
void copy_streaming(void *to, const void *from, size_t size);

#endif
