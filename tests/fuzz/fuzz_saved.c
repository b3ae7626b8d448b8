/* The input is a saved total. Its checksum is corrected first, or nearly all would be refused. */
#include <string.h>

#include <zlib.h>

#include "service/totals/saved.h"
#include "tests/fuzz/totals.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint32_t checksum;
    if (size < sizeof checksum)
        return 0;
    uint8_t *mended = malloc(size);
    REQUIRE(mended);
    checksum = (uint32_t)crc32_z(0, data, size - sizeof checksum);
    memcpy(mempcpy(mended, data, size - sizeof checksum), &checksum, sizeof checksum);
    FILE *file = fmemopen(mended, size, "r");
    REQUIRE(file);

    struct total *total;
    gpusum_error err = {0};
    if (saved_read(&total, fuzz_commons(), file, size, &err))
        REQUIRE(err.status && err.message[0]);
    else
        pull_and_free(total, size % 2);
    fclose(file);
    free(mended);
    return 0;
}
