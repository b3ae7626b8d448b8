/* Large ranges of memory, most of them shared between processes. While one thread faults pages in
 * or out, no other can map memory, so large ranges are done a slice at a time. */
#ifndef COMMON_PAGES_H
#define COMMON_PAGES_H

#include "common/util.h"

constexpr size_t HUGE_PAGE = 2 * MIB;

/* malloc(), on huge pages if it is large: faulting in small ones costs more than filling them. The
 * memory is private, and is aligned to a cache line. */
void *pages_allocate(size_t size);

/* Maps a memfd for reading and writing, at an address that suits huge pages. NULL on failure. */
char *pages_map(int memfd, size_t size);

void pages_unmap(char *data, size_t size);

/* Faults in the pages of a mapping. */
void pages_populate(char *data, size_t size);

/* The same for a new memfd, with huge pages where the kernel has them to give. Those are several
 * times quicker to fault in, map, pin and free. */
void pages_populate_huge(char *data, size_t size);

#endif
