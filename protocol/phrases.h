/* Tensors and their elements in words. Each is returned by value, so that a call can be an argument
 * of a message. */
#ifndef PROTOCOL_PHRASES_H
#define PROTOCOL_PHRASES_H

#include <stdint.h>

struct phrase {
    char text[160];
};

/* "tensor 'NAME'", or for NULL "the array". */
struct phrase name_phrase(const char *name);

/* "[2, 3]" */
struct phrase shape_phrase(const uint64_t *shape, unsigned rank);

struct element_phrase {
    char text[3 * sizeof(struct phrase)];
};

/* "element 5 (at [1, 2]) of tensor 'NAME'". `element` counts in C order. */
struct element_phrase element_phrase(const char *name, const uint64_t *shape, unsigned rank,
                                     uint64_t element);

#endif
