/* Sets of a group's ranks. */
#ifndef SERVICE_OPERATIONS_RANKS_H
#define SERVICE_OPERATIONS_RANKS_H

#include <gpusum_types.h>

struct ranks {
    uint64_t bits[GPUSUM_MAX_OPERANDS / 64];
    unsigned count;
};

static inline bool ranks_have(const struct ranks *ranks, unsigned rank)
{
    return ranks->bits[rank / 64] >> rank % 64 & 1;
}

static inline void ranks_set(struct ranks *ranks, unsigned rank, bool included)
{
    if (ranks_have(ranks, rank) == included)
        return;
    ranks->bits[rank / 64] ^= (uint64_t)1 << rank % 64;
    ranks->count += included ? 1 : -1;
}

struct ranks_text {
    char text[128];
};

/* "rank 3", or "ranks 1, 4, 5 and 20 more". */
struct ranks_text ranks_text(const struct ranks *ranks);

#endif
