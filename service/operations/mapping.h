/* Memory that a client maps too: its memfd, checked, mapped and pinned; or GPU memory that it has
 * been lent. The functions are slow, and threads may be in them at once. */
#ifndef SERVICE_OPERATIONS_MAPPING_H
#define SERVICE_OPERATIONS_MAPPING_H

#include <sys/types.h>

#include "protocol/wire.h"
#include "service/observe/stats.h"

struct mapping {
    char *data; /* NULL until mapped */
    size_t size;
    bool on_gpu;
    ino_t inode; /* of the memfd */
};

/* Pins through `gpu`, unless that is -1, and charges `memory`. */
gpusum_status mapping_open(struct mapping *mapping, int memfd, int gpu, struct gauge *memory,
                           gpusum_error *err);

/* Fresh memory on `gpu`, if that is the one asked for, and its descriptor. It charges `memory`. */
gpusum_status mapping_lend(struct mapping *mapping, const struct wire_loan *loan, int gpu,
                           struct gauge *memory, int *fd, gpusum_error *err);

void mapping_close(struct mapping *mapping, int gpu, struct gauge *memory);

#endif
