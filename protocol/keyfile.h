/* CURVE key files. A key is one line, "gpusum-secret-1 KEY" or "gpusum-public-1 KEY", with KEY in
 * ZeroMQ's Z85. Blank lines and lines that start with '#' are skipped. */
#ifndef PROTOCOL_KEYFILE_H
#define PROTOCOL_KEYFILE_H

#include <gpusum_types.h>

enum key_kind { KEY_SECRET, KEY_PUBLIC };

/* Valid Z85 for 32 bytes, as zmq_setsockopt takes it. */
struct key {
    char z85[41];
};

/* Reads a file that holds exactly one key, of the given kind. */
gpusum_status keyfile_read(const char *path, enum key_kind kind, struct key *key,
                           gpusum_error *err);

/* Creates a file that only its owner can read. Never replaces one. */
gpusum_status keyfile_write(const char *path, enum key_kind kind, const struct key *key,
                            gpusum_error *err);

#endif
