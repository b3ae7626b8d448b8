/* A total as a file. "Saved totals" in docs/totals.md has the format. */
#ifndef SERVICE_TOTALS_SAVED_H
#define SERVICE_TOTALS_SAVED_H

#include "service/totals/total.h"

gpusum_status saved_write(const struct total *total, FILE *file, gpusum_error *err);

/* Accepts any `size` bytes. GPUSUM_INVALID means that the file is damaged. After any other failure
 * it may be sound: it is of a later version, cannot be read, or needs more memory. */
gpusum_status saved_read(struct total **total, struct total_commons *commons, FILE *file,
                         uint64_t size, gpusum_error *err);

#endif
