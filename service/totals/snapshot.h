/* Taking a snapshot of a total that has pushes. Its buffer holds its data, its encoded layout, and
 * then the contributors' names. */
#ifndef SERVICE_TOTALS_SNAPSHOT_H
#define SERVICE_TOTALS_SNAPSHOT_H

#include "service/totals/staged.h"

/* The total's tensors and metadata, with `out_type` unless that is 0. */
gpusum_status snapshot_layout(const struct total *total, gpusum_type out_type,
                              struct layout *layout, gpusum_error *err);

/* Gives a zeroed snapshot all but its buffer, and says how large that must be. */
gpusum_status snapshot_plan(const struct total *total, gpusum_type out_type, bool mean,
                            struct staged *snapshot, size_t *size, gpusum_error *err);

/* The total must not have changed since the plan. */
gpusum_status snapshot_fill(const struct total *total, const struct staged *snapshot,
                            gpusum_error *err);

#endif
