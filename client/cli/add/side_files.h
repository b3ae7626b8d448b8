/* The files that go with a model's tensors: its config, tokenizer, code and licence.
 *
 * They are known by their names. Anything else may be weights in another format, which some loader
 * would take for the result, and is left out. A subfolder is copied only if all of it can be. */
#ifndef CLIENT_CLI_ADD_SIDE_FILES_H
#define CLIENT_CLI_ADD_SIDE_FILES_H

#include "client/cli/add/model_folder.h"
#include "client/cli/add/output_folder.h"
#include "model/name_list.h"

/* Copies them, and adds the other names to `left_out`. If the model's floats have become
 * `float_type`, the copy of config.json says so; 0 leaves it as it is. */
gpusum_status side_files_copy(const struct model_folder *from, struct output_folder *to,
                              gpusum_type float_type, struct name_list *left_out,
                              gpusum_error *err);

#endif
