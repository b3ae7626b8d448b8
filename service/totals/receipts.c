#include "service/totals/receipts.h"

#include <search.h>
#include <stdlib.h>

#include "common/compare.h"

/* With its node in the tree, and malloc's own records. */
#define RECEIPT_BYTES (sizeof(struct receipt) + 64)

static gpusum_error out_of_memory = {GPUSUM_SYSTEM, .message = "the worker is out of memory"};

void receipts_init(struct receipts *receipts, struct all_receipts *all)
{
    *receipts = (struct receipts){.all = all};
    list_init(&receipts->list);
}

static void unlist(struct receipt *receipt)
{
    list_remove(&receipt->in_total);
    list_remove(&receipt->in_all);
    if (receipt->refusal && receipt->refusal != &out_of_memory) {
        receipt->receipts->all->stats->host_bytes -= sizeof *receipt->refusal;
        free(receipt->refusal);
    }
}

static void forget(struct receipt *receipt)
{
    struct receipts *receipts = receipt->receipts;
    unlist(receipt);
    tdelete(receipt, &receipts->by_sender, compare_u64);
    receipts->forgotten_at = MAX(receipts->forgotten_at, receipt->time);
    receipts->all->count--;
    receipts->all->stats->host_bytes -= RECEIPT_BYTES;
    free(receipt);
}

void receipts_free(struct receipts *receipts)
{
    LIST_EACH (struct receipt, receipt, &receipts->list, in_total)
        forget(receipt);
}

const struct receipt *receipts_find(const struct receipts *receipts, uint64_t sender)
{
    struct receipt **found = tfind(&sender, &receipts->by_sender, compare_u64);
    return found ? *found : nullptr;
}

static struct receipt *add(struct receipts *receipts, uint64_t sender)
{
    struct all_receipts *all = receipts->all;
    if (all->count == MOST_RECEIPTS)
        forget(LIST_FIRST(&all->by_age, struct receipt, in_all));
    struct receipt *receipt = malloc(sizeof *receipt);
    if (receipt)
        receipt->sender = sender;
    if (!receipt || !tsearch(receipt, &receipts->by_sender, compare_u64)) {
        free(receipt);
        return nullptr;
    }
    all->count++;
    all->stats->host_bytes += RECEIPT_BYTES;
    return receipt;
}

struct receipt *receipts_note(struct receipts *receipts, uint64_t sender, uint64_t sequence,
                              nanos time)
{
    struct receipt *receipt = (struct receipt *)receipts_find(receipts, sender);
    if (receipt)
        unlist(receipt);
    else if (!(receipt = add(receipts, sender)))
        return nullptr;
    *receipt = (struct receipt){sender, sequence, time, .receipts = receipts};
    list_append(&receipts->list, &receipt->in_total);
    list_append(&receipts->all->by_age, &receipt->in_all);
    return receipt;
}

void receipt_refuse(struct receipt *receipt, const gpusum_error *refusal)
{
    gpusum_error *copy = malloc(sizeof *copy);
    receipt->refusal = copy ? copy : &out_of_memory;
    if (copy) {
        *copy = *refusal;
        receipt->receipts->all->stats->host_bytes += sizeof *copy;
    }
}
