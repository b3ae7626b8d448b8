/* Copies a column of a matrix. */
#ifndef CLIENT_CLI_ADD_GATHER_H
#define CLIENT_CLI_ADD_GATHER_H

#include <string.h>

/* With a constant `size` the copy is one load and one store. */
[[gnu::always_inline]] static inline void gather(unsigned char *to, const unsigned char *from,
                                                 size_t count, size_t pitch, size_t size)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * pitch, size);
}

/* Puts side by side `count` elements that lie `pitch` bytes apart. `size` is 1, 2, 4, 8 or 16. */
static inline void gather_column(unsigned char *to, const unsigned char *from, size_t count,
                                 size_t pitch, size_t size)
{
    if (size == 1)
        gather(to, from, count, pitch, 1);
    else if (size == 2)
        gather(to, from, count, pitch, 2);
    else if (size == 4)
        gather(to, from, count, pitch, 4);
    else if (size == 8)
        gather(to, from, count, pitch, 8);
    else
        gather(to, from, count, pitch, 16);
}

#endif
