/* The input is a whole file. No signature may read outside it, which read_source() checks. */
#include "client/cli/formats/foreign.h"
#include "tests/fuzz/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct source source = {data, size, size};
    const struct file_facts file = facts_of(&source);
    const char *what = foreign_signature(&file);
    REQUIRE(!what || format_check_raw("file", &file, nullptr) == GPUSUM_INVALID);
    return 0;
}
