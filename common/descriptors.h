/* For programs only: the library changes no process-wide setting, and must not link this. */
#ifndef COMMON_DESCRIPTORS_H
#define COMMON_DESCRIPTORS_H

#include <stddef.h>

/* Raises the limit on open files as far as it goes, and returns it. */
size_t descriptors_raise_limit(void);

#endif
