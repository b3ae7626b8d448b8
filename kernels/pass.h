/* A pass over a total's sums, which are 64 bits each. kernels/pass_rules.h has what it does to an
 * element. */
#ifndef KERNELS_PASS_H
#define KERNELS_PASS_H

#include <gpusum_types.h>

enum pass_kind {
    PASS_CHECK, /* finds the first element that a fold would spoil, and writes nothing */
    PASS_FOLD,  /* adds the values to the sums */
    PASS_ROUND, /* sets the values from the sums, and finds the first that does not fit */
};

/* Values of one type that lie side by side and aligned, as their sums do. */
struct pass_span {
    char *values;
    uint64_t first, count; /* among the sums */
    gpusum_type type;
    gpusum_type sum_type; /* before the pass: f64, or for exact sums i64 or u64 */
};

/* A whole pass then fits the parameters of a GPU's kernel. */
enum { PASS_SPANS = 64 };

struct pass {
    enum pass_kind kind;
    bool empty;    /* the sums count as zero, and are not read */
    bool weighted; /* a fold leaves integers' sums in f64 */
    bool masks;    /* an infinity is kept if every push has it */
    bool mean;
    double weight; /* of the push; or what a mean divides by */
    uint64_t *sums;
    unsigned span_count;
    struct pass_span spans[PASS_SPANS];
};

static inline uint64_t pass_length(const struct pass *pass)
{
    uint64_t length = 0;
    for (unsigned i = 0; i < pass->span_count; i++)
        length += pass->spans[i].count;
    return length;
}

#endif
