/* A client's memfd, checked, mapped and pinned. Both functions are slow. */
#ifndef SERVICE_MAPPING_H
#define SERVICE_MAPPING_H

#include "service/stats.h"

struct mapping {
    char *data; /* NULL until mapped */
    size_t size;
};

/* Pins through `gpu`, unless that is -1, and charges `memory`. One thread makes all the calls. */
gpusum_status mapping_open(struct mapping *mapping, int memfd, int gpu, struct gauge *memory,
                           gpusum_error *err);

void mapping_close(struct mapping *mapping, int gpu, struct gauge *memory);

#endif
