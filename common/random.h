#ifndef COMMON_RANDOM_H
#define COMMON_RANDOM_H

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/error.h"

/* Up to 256 bytes that nobody can guess. */
static inline gpusum_status random_fill(void *data, size_t size, gpusum_error *err)
{
    if (TEMP_FAILURE_RETRY(getrandom(data, size, 0)) != (ssize_t)size)
        return FAIL(err, GPUSUM_SYSTEM, "cannot get random bytes: %m");
    return GPUSUM_OK;
}

/* Such a number that is never 0. */
static inline gpusum_status random_id(uint64_t *id, gpusum_error *err)
{
    gpusum_status status = random_fill(id, sizeof *id, err);
    *id |= (uint64_t)1 << 63;
    return status;
}

#endif
