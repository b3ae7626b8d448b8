#include "client/cli/add/listing.h"

#include <stdlib.h>

#include "common/error.h"

static int is_shown(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

gpusum_status listing_read(struct listing *listing, const char *folder, gpusum_error *err)
{
    listing->entries = nullptr;
    listing->count = scandir(folder, &listing->entries, is_shown, alphasort);
    return listing->count < 0 ? FAIL(err, GPUSUM_SYSTEM, "%.400s: cannot list: %m", folder)
                              : GPUSUM_OK;
}

void listing_free(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}
