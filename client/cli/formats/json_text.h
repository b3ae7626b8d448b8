/* Parses JSON from a file in bounded memory. */
#ifndef CLIENT_CLI_FORMATS_JSON_TEXT_H
#define CLIENT_CLI_FORMATS_JSON_TEXT_H

#include <jansson.h>

#include <gpusum_types.h>

/* Parses the bytes of `file` from `start` to `end`, which must be an object with no key repeated.
 * `what` names them in a message. The caller releases `*root`, after a failure too. */
gpusum_status json_text_parse(json_t **root, const char *file, size_t start, size_t end,
                              const char *what, gpusum_error *err);

#endif
