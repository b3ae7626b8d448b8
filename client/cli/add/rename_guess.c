/* Takes a few of the first input's unpaired tensors. For each, it finds the other input's unpaired
 * tensor with the same shape and the most similar name. The part in which the two names differ is a
 * candidate rename. Every candidate is tried on all the names, the best is kept, and the search
 * starts again.
 *
 * Two names may be equally similar, as a norm's weight and bias are. Either would pair, and one
 * would give a wrong sum. So nothing is guessed from a tie; known_spellings has the usual cases. */
#include "client/cli/add/rename_guess.h"

#include <string.h>

#include "common/util.h"

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-"

static const struct rename known_spellings[] = {{".gamma", ".weight"}, {".beta", ".bias"}};

enum { MAX_ROUNDS = 5, SAMPLES = 6 };

/* Two models often have unrelated heads of one shape, each with a weight and a bias. So a rename
 * that swaps one prefix for another must pair more tensors than this. */
enum { TENSORS_OF_A_HEAD = 2 };

/* The bytes of whole dotted words that two names share at each end. */
struct overlap {
    size_t start, end;
};

struct candidate {
    struct rename rename;
    size_t alike; /* as in the pairing that it gives */
};

static bool starts_word(const char *name, size_t at)
{
    return at == 0 || name[at - 1] == '.';
}

static struct overlap overlap_of(const char *a, const char *b)
{
    const size_t a_length = strlen(a), b_length = strlen(b), shorter = MIN(a_length, b_length);
    struct overlap overlap = {0};
    for (size_t n = 1; n <= shorter && a[a_length - n] == b[b_length - n]; n++)
        if (starts_word(a, a_length - n) && starts_word(b, b_length - n))
            overlap.end = n;
    for (size_t n = 1; n + overlap.end <= shorter && a[n - 1] == b[n - 1]; n++)
        if (starts_word(a, n))
            overlap.start = n;
    return overlap;
}

/* The name of the one unpaired tensor most like the first input's tensor `index`, or NULL. */
static const char *most_alike(const struct pairing *pairing, size_t index)
{
    const struct contents *other = pairing->other.contents;
    const char *best = nullptr;
    size_t most = 0;
    for (size_t i = 0; i < other->count; i++) {
        if (pairing->taken[i] ||
            !tensor_same_shape(&pairing->first.contents->tensors[index], &other->tensors[i]))
            continue;
        const char *name = pairing_other_name(pairing, i);
        struct overlap overlap = overlap_of(pairing_first_name(pairing, index), name);
        size_t shared = overlap.start + overlap.end;
        if (shared >= most)
            best = shared > most ? name : nullptr;
        most = MAX(most, shared);
    }
    return best;
}

/* The words of `name` outside the overlap, with the dot before them. */
static bool copy_middle(char to[MAX_RENAME_TEXT + 1], const char *name, struct overlap overlap)
{
    size_t start = overlap.start - (overlap.start > 0), length = strlen(name) - overlap.end - start;
    if (length > MAX_RENAME_TEXT)
        return false;
    memcpy(to, name + start, length);
    to[length] = '\0';
    return strspn(to, SHELL_SAFE) == length;
}

/* It counts only if it pairs over `margin` more tensors than are paired now. */
static void try_rename(const struct pairing *now, struct renames *renames,
                       const struct rename *rename, size_t margin, struct candidate *best)
{
    struct pairing trial = {.first = now->first, .other = now->other};
    renames->items[renames->count++] = *rename;
    if (pairing_make(&trial, renames, nullptr) == GPUSUM_OK &&
        trial.alike > MAX(now->alike + margin, best->alike))
        *best = (struct candidate){*rename, trial.alike};
    renames->count--;
    pairing_free(&trial);
}

/* Tries the rename that turns the longer of two names into the shorter. */
static void try_names(const struct pairing *now, struct renames *renames, const char *a,
                      const char *b, struct candidate *best)
{
    const struct overlap overlap = overlap_of(a, b);
    const bool a_is_longer = strlen(a) > strlen(b);
    struct rename rename;
    if (!copy_middle(rename.old_text, a_is_longer ? a : b, overlap) ||
        !copy_middle(rename.new_text, a_is_longer ? b : a, overlap))
        return;
    const bool swaps_prefix = overlap.start == 0 && *rename.new_text;
    try_rename(now, renames, &rename, swaps_prefix ? TENSORS_OF_A_HEAD : 0, best);
}

static struct candidate best_candidate(const struct pairing *pairing, struct renames *renames)
{
    struct candidate best = {0};
    for (size_t i = 0; i < COUNT_OF(known_spellings); i++)
        try_rename(pairing, renames, &known_spellings[i], 0, &best);
    const size_t count = pairing->first.contents->count;
    const size_t stride = MAX((count - pairing->pairs) / SAMPLES, 1);
    for (size_t i = 0, unpaired = 0; i < count; i++) {
        const char *theirs =
            pairing->partners[i] || unpaired++ % stride ? nullptr : most_alike(pairing, i);
        if (theirs)
            try_names(pairing, renames, pairing_first_name(pairing, i), theirs, &best);
    }
    return best;
}

void rename_guess(struct pairing *pairing, struct renames *renames)
{
    for (int round = 0; round < MAX_ROUNDS && renames->count < MAX_RENAMES; round++) {
        const struct candidate best = best_candidate(pairing, renames);
        if (!best.alike)
            return;
        renames->items[renames->count++] = best.rename;
        struct pairing better = {.first = pairing->first, .other = pairing->other};
        if (pairing_make(&better, renames, nullptr)) {
            renames->count--;
            pairing_free(&better);
            return;
        }
        pairing_free(pairing);
        *pairing = better;
    }
}
