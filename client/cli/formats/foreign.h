/* Formats that we neither read nor write, and that must not be taken for raw data. */
#ifndef CLIENT_CLI_FORMATS_FOREIGN_H
#define CLIENT_CLI_FORMATS_FOREIGN_H

#include "client/cli/formats/format.h"

/* What the file's signature says that it is, such as "an HDF5 file"; or NULL. */
const char *foreign_signature(const struct file_facts *file);

/* Whether the ending of `path` is that of such a format. */
bool foreign_name(const char *path);

#endif
