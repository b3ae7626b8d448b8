/* Clients' shared blocks, mapped and pinned. A thread of their own does the attaching and
 * detaching, which are slow; any thread may hold and release them, which is quick.
 *
 * A block is its client's connection: when that closes the token stops working, and our end closes
 * only once no request holds the block. That tells the client that nothing writes to it
 * any more. */
#ifndef SERVICE_BLOCKS_H
#define SERVICE_BLOCKS_H

#include "protocol/wire.h"
#include "service/listeners.h"
#include "service/stats.h"

struct blocks;
struct block;

/* Pins through `gpu`, unless that is -1. Keeps within `memory->limit` and `most` blocks. */
gpusum_status blocks_start(struct blocks **blocks, const struct listeners *listeners, int gpu,
                           struct gauge *memory, unsigned most, gpusum_error *err);

/* No block may be held. NULL is allowed. */
void blocks_stop(struct blocks *blocks);

/* Finds `bytes` at a place, and keeps them mapped until block_release. */
gpusum_status blocks_hold(struct blocks *blocks, const struct wire_place *place, size_t bytes,
                          struct block **block, char **data, gpusum_error *err);

void block_release(struct block *block);

#endif
