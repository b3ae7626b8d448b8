/* The rules that model_apply() chooses from. Their arguments and results are as for it. */
#ifndef MODEL_RULES_H
#define MODEL_RULES_H

#include "model/model.h"

bool model_check_floats(struct model_tensor *tensor, const struct model_part *part,
                        struct model_fault *fault);
bool model_copy_integers(struct model_tensor *tensor, const struct model_part *part,
                         struct model_fault *fault);
bool model_copy_bools(const struct model_part *part, struct model_fault *fault);

#endif
