#include "client/lib/senders.h"

#include <stdlib.h>

#include "common/random.h"

void senders_init(struct senders *senders)
{
    *senders = (struct senders){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void senders_free(struct senders *senders)
{
    for (struct sender *next; senders->idle; senders->idle = next) {
        next = senders->idle->next;
        free(senders->idle);
    }
    pthread_mutex_destroy(&senders->lock);
}

gpusum_status senders_take(struct senders *senders, struct sender **taken, gpusum_error *err)
{
    pthread_mutex_lock(&senders->lock);
    struct sender *sender = senders->idle;
    if (sender)
        senders->idle = sender->next;
    pthread_mutex_unlock(&senders->lock);
    if (!sender) {
        uint64_t id;
        if (random_id(&id, err))
            return GPUSUM_SYSTEM;
        if (!(sender = malloc(sizeof *sender)))
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
        *sender = (struct sender){.id = id};
    }
    sender->sequence++;
    *taken = sender;
    return GPUSUM_OK;
}

void senders_give_back(struct senders *senders, struct sender *sender)
{
    if (!sender)
        return;
    pthread_mutex_lock(&senders->lock);
    sender->next = senders->idle;
    senders->idle = sender;
    pthread_mutex_unlock(&senders->lock);
}
