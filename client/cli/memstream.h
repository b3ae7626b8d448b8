/* Text that is printed into memory, with open_memstream(). */
#ifndef CLIENT_CLI_MEMSTREAM_H
#define CLIENT_CLI_MEMSTREAM_H

#include <stdio.h>

#include "common/error.h"

/* Closes `stream`, which is NULL if it could not be opened. Fails unless it was opened, `printed`
 * is true, and the text is complete. The caller frees the text, after a failure too. */
static inline gpusum_status memstream_close(FILE *stream, bool printed, gpusum_error *err)
{
    if (!stream || fclose(stream) != 0 || !printed)
        return FAIL(err, GPUSUM_SYSTEM, "out of memory");
    return GPUSUM_OK;
}

#endif
