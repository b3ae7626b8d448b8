#include "client/cli/add/summary.h"

#include <inttypes.h>

struct tally {
    uint64_t count;
    struct name_list tensors;
};

static void tally_add(struct tally *tally, uint64_t count, const struct tensor *tensor)
{
    tally->count += count;
    if (count)
        name_list_add(&tally->tensors, tensor->name);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_names(const struct name_list *names, FILE *stream)
{
    fputs(" (", stream);
    name_list_print(names, stream);
    fputs(")", stream);
}

static void print_tally(const char *verb, const struct tally *tally, const char *noun, FILE *stream)
{
    if (tally->count == 0)
        return;
    fprintf(stream, "; %s %" PRIu64 " %s%s", verb, tally->count, noun, plural(tally->count));
    print_names(&tally->tensors, stream);
}

void summary_print(const struct plan *plan, const struct name_list *left_out, FILE *stream)
{
    struct tally copied = {0}, non_finite = {0};
    for (size_t i = 0; i < plan->result.count; i++) {
        const struct model_tensor *state = &plan->states[i];
        const struct tensor *tensor = &plan->result.tensors[i];
        bool by_rule = !model_rule_needs_sum(state->rule) && !state->is_counter;
        tally_add(&copied, by_rule || plan->methods[i].first_only, tensor);
        tally_add(&non_finite, state->non_finite, tensor);
    }
    const struct name_list *dropped = &plan->dropped.keys;
    bool only_sums = !copied.count && !non_finite.count && !dropped->count && !left_out->count &&
                     !plan->differences.inputs;
    if (only_sums && !plan->policy.is_model)
        return;

    uint64_t summed = plan->result.count - copied.count;
    fprintf(stream, "summed %" PRIu64 " tensor%s", summed, plural(summed));
    print_tally("copied", &copied, "tensor", stream);
    print_tally("kept", &non_finite, "non-finite element", stream);
    if (dropped->count) {
        fputs("; dropped the metadata that differs", stream);
        print_names(dropped, stream);
    }
    if (left_out->count) {
        fputs("; left out other files", stream);
        print_names(left_out, stream);
    }
    fputs(only_sums ? "; nothing was copied or dropped\n" : "\n", stream);
}
