/* Chooses the types of the result's tensors. Named tensors keep the first operand's, and arrays
 * take NumPy's promotion of all the operands'. --out-dtype overrides both. */
#ifndef CLIENT_CLI_ADD_RESULT_TYPE_H
#define CLIENT_CLI_ADD_RESULT_TYPE_H

#include "client/cli/add/plan.h"

/* Whether --out-dtype applies to tensors of this type, if they can be converted to it. */
bool result_type_may_change(const struct plan *plan, struct dtype dtype);

/* The result's type for a tensor that has `dtype` in the first operand. An array's type is returned
 * as it is, since result_type_settle has chosen it. */
struct dtype result_type_of(const struct plan *plan, struct dtype dtype);

/* Once every operand is matched: checks --out-dtype, and gives an array its type. */
gpusum_status result_type_settle(struct plan *plan, gpusum_error *err);

#endif
