/* Chooses the types of the result's tensors. */
#ifndef CLIENT_CLI_ADD_RESULT_TYPE_H
#define CLIENT_CLI_ADD_RESULT_TYPE_H

#include "client/cli/add/plan.h"

/* Whether --out-dtype applies to tensors of this type, if they can be converted to it. */
bool result_type_may_change(const struct plan *plan, struct dtype dtype);

/* What a tensor of this type becomes. */
struct dtype result_type_of(const struct plan *plan, struct dtype dtype);

/* Fails if --out-dtype applies to none of the result's tensors, whose types it has yet to change.
 */
gpusum_status result_type_check(const struct plan *plan, gpusum_error *err);

#endif
