/* The rules for the tensors of a model. docs/sums.md says them in words.
 *
 * A model is a set of named tensors of which at least one holds floats. Beside its weights it holds
 * indices, masks and packed bits, which arithmetic would destroy. To sum models:
 *
 *   1. Give each tensor of the result a zeroed struct model_tensor, with its rule and its count.
 *   2. Cut the tensor into parts of any size.
 *   3. For each part, put the operands' sum in `out` if model_rule_needs_sum(), and then call
 *      model_apply().
 *
 * Parts may come in any order, and from any number of threads. Everything here works on memory
 * that the caller owns, and the caller puts a fault into words. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include <stdint.h>

#include "protocol/sum.h"

/* What the user asks for integer tensors. */
enum model_integers {
    MODEL_INTEGERS_DEFAULT, /* keep those of a model, and sum any others */
    MODEL_INTEGERS_KEEP,
    MODEL_INTEGERS_SUM,
};

/* What holds for a whole set of tensors. */
struct model_policy {
    bool is_model;
    enum model_integers integers;
};

enum model_rule {
    MODEL_RULE_PLAIN,    /* the sum, whatever it is */
    MODEL_RULE_FLOATS,   /* the sum, which must be finite unless no operand is and they all agree */
    MODEL_RULE_INTEGERS, /* a copy: the operands must agree, apart from those that are all zeros */
    MODEL_RULE_BOOLS,    /* a copy: the operands must agree */
};

/* One tensor of the result. Read what model_apply() records only after its last call. */
struct model_tensor {
    enum model_rule rule;
    uint64_t count; /* scalars */

    bool is_counter;             /* one integer that differed, and so was summed */
    _Atomic uint64_t non_finite; /* how many infinities and NaNs were kept */

    /* Private to copied.c: two bits for each operand. */
    _Atomic uint8_t seen[GPUSUM_MAX_OPERANDS / 4];
};

/* Scalars `start` to `start + count` of these arrays, which all belong to one tensor. The arrays
 * need no alignment, and `out` overlaps no operand. */
struct model_part {
    const struct sum_spec *spec;
    const void *const *operands;
    void *out;
    size_t start, count;
};

struct model_fault {
    enum {
        MODEL_NON_FINITE,       /* `operand` holds an infinity or a NaN that `other` does not */
        MODEL_FLOAT_OVERFLOW,   /* the operands are finite, and `operand` has the largest term */
        MODEL_INTEGERS_DIFFER,  /* in `operand` and `other`, anywhere in the tensor */
        MODEL_COUNTER_OVERFLOW, /* or a copy from a wider type; no operand is given */
        MODEL_BOOLS_DIFFER,     /* in `operand` and `other` */
    } kind;
    size_t index; /* in the part's arrays */
    unsigned operand, other;
    double value, other_value; /* of those two operands, if they hold floats */
};

/* Whether one tensor of this type makes its set a model. */
bool model_marked_by(gpusum_type type);

/* Whether a result type that the user asks for applies to tensors of this type. */
bool model_may_convert(const struct model_policy *policy, gpusum_type type);

enum model_rule model_rule_for(const struct model_policy *policy, gpusum_type type, bool is_bool);

/* False for tensors that are copied. Their result has the first operand's type. */
static inline bool model_rule_needs_sum(enum model_rule rule)
{
    return rule == MODEL_RULE_PLAIN || rule == MODEL_RULE_FLOATS;
}

/* Leaves the part's result in `out`, or returns false and fills `fault`. The tensor's result is
 * right only if every part succeeds. */
bool model_apply(struct model_tensor *tensor, const struct model_part *part,
                 struct model_fault *fault);

#endif
