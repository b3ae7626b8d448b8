/* The names in a folder, in order, apart from hidden ones. */
#ifndef CLIENT_CLI_ADD_LISTING_H
#define CLIENT_CLI_ADD_LISTING_H

#include <dirent.h>

#include <gpusum_types.h>

struct listing {
    struct dirent **entries;
    int count;
};

/* The caller frees the listing, after a failure too. */
gpusum_status listing_read(struct listing *listing, const char *folder, gpusum_error *err);

void listing_free(struct listing *listing);

#endif
