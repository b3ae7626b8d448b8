/* The senders under which a client pushes. A worker remembers only each sender's last push, so a
 * sender has one at a time; and the fewer senders, the less it has to remember. Any thread may call
 * these. */
#ifndef CLIENT_SENDERS_H
#define CLIENT_SENDERS_H

#include "common/host.h"

struct sender {
    uint64_t id, sequence;
    struct sender *next;
};

struct senders {
    pthread_mutex_t lock;
    struct sender *idle;
};

void senders_init(struct senders *senders);

/* Every sender must have been given back. */
void senders_free(struct senders *senders);

/* An idle or a new sender, with the sequence number of its next push. */
gpusum_status senders_take(struct senders *senders, struct sender **sender, gpusum_error *err);

/* NULL is allowed. */
void senders_give_back(struct senders *senders, struct sender *sender);

#endif
