/* Adding a push to a total. */
#ifndef SERVICE_TOTALS_FOLD_H
#define SERVICE_TOTALS_FOLD_H

#include "service/totals/staged.h"

/* What can be told of a push from its `who` and its `weight` alone. */
gpusum_status fold_check_contributor(const struct total *total, const struct staged *push,
                                     gpusum_error *err);

/* Sets the push's `metadata` from its layout's. */
gpusum_status fold_read_metadata(struct staged *push, gpusum_error *err);

/* Adds all of a matched push whose buffer is full, or changes nothing. Only GPUSUM_DEVICE can leave
 * it half done. */
gpusum_status fold_push(struct total *total, const struct staged *push, gpusum_error *err);

#endif
