/* One total: what it holds, and how a push is folded in and a snapshot rounded. It knows nothing of
 * requests. One thread at a time uses all totals; others may read only the atomic fields.
 *
 * A total is ARRANGED for the first push that gets room: that fixes its tensors, and gives it its
 * buffers. Until a push has counted, it can be cleared and arranged for another. */
#ifndef SERVICE_TOTALS_TOTAL_H
#define SERVICE_TOTALS_TOTAL_H

#include "model/metadata.h"
#include "model/model.h"
#include "protocol/layout.h"
#include "service/totals/buffers.h"
#include "service/totals/contributors.h"
#include "service/totals/receipts.h"

/* What all totals share. */
struct total_commons {
    struct totals_stats *stats;
    struct buffers buffers;
    struct all_receipts receipts;

    /* Called about every 100 ms during long work on a total. It must not touch that total. */
    void (*meanwhile)(void *context);
    void *context;
};

/* The running sum of a model's integer tensor of one element, such as a count of batches. A pull
 * gives that sum once the pushes have differed in it. */
struct counter {
    uint64_t sum;
    uint32_t differs, overflows;
};

struct total_tensor {
    enum model_rule rule;
    uint64_t first; /* among the sums if its rule needs one, or else a byte among the kept */
    struct counter counter;
};

/* What changes with each push, apart from the sums. It is saved as it is. */
struct total_state {
    _Atomic uint64_t pushes;
    _Atomic double weight;
    double weight_size; /* the sum of the weights' magnitudes */
    double bound;       /* no sum can be larger, given the types and weights of its pushes */
    uint32_t weighted;  /* some weight was not 1, so the sums of integers are no longer exact */
    uint32_t has_masks;
};

struct total {
    char name[GPUSUM_MAX_NAME + 1]; /* first, as the key in the tree */
    uint64_t id;
    uint64_t creator; /* the sender that created it, or 0 */
    bool lost;        /* with an earlier worker; only the name is left */
    struct total_commons *commons;
    struct link link;
    struct link transfers; /* for the operations */

    struct total_state state;
    struct contributors contributors;
    struct receipts receipts;
    json_t *metadata;
    struct dropped_metadata dropped;

    /* Once it is arranged. */
    struct layout layout; /* with the types that a pull gives; its offsets are of no account */
    struct model_policy policy;
    struct total_tensor *tensors;
    const gpusum_tensor **by_name;
    struct buffer *sums, *kept; /* the second is on the CPU, and NULL if no tensor is kept */
    uint64_t sum_count, kept_size;
    atomic_size_t bytes, tensor_count;
    _Atomic(const char *) device;
};

/* NULL if out of memory. */
struct total *total_new(struct total_commons *commons, const char *name, uint64_t id);
void total_free(struct total *total);

static inline bool total_is_arranged(const struct total *total)
{
    return total->sums;
}

/* The most that a push or a snapshot with that layout takes, once the total has one more name. */
static inline size_t total_transfer_size(const struct total *total, const struct layout *layout)
{
    return buffer_size(layout->bytes + layout->encoded_size + total->contributors.size +
                       sizeof total->name);
}

/* Fails as buffers_take does, and if that would not leave `spare` bytes free. */
gpusum_status total_arrange(struct total *total, const struct layout *layout, size_t spare,
                            gpusum_error *err);

/* Undoes that, if no push has counted or has room. */
void total_clear_if_unused(struct total *total);

static inline bool total_has_counter(const struct total *total, size_t index)
{
    return total->tensors[index].rule == MODEL_RULE_INTEGERS &&
           layout_scalars(&total->layout.tensors[index]) == 1;
}

/* What the sums of a tensor of that type are now. */
gpusum_type total_sum_type(const struct total *total, gpusum_type type);

/* Fails with GPUSUM_RANGE, naming the element that has that sum and then its `fault`. */
gpusum_status total_blame(const struct total *total, uint64_t sum, const char *fault,
                          gpusum_error *err);

/* Whether it is UTF-8, as names must be for JSON. */
bool total_takes_text(const char *text);

/* Whether it can name a total or a contributor. It reads no more than such a name's bytes. */
bool total_takes_name(const char *text);

#endif
