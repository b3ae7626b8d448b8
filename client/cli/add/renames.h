/* --rename, and the pairing of two inputs' tensors by name.
 *
 * Each rename in turn replaces its old text with its new, in the names of every input. That serves
 * only to pair the tensors: the result has the first input's own names. */
#ifndef CLIENT_CLI_ADD_RENAMES_H
#define CLIENT_CLI_ADD_RENAMES_H

#include "client/cli/formats/tensor.h"

enum { MAX_RENAMES = 64, MAX_RENAME_TEXT = 255 };

struct rename {
    char old_text[MAX_RENAME_TEXT + 1]; /* if empty, it stands for the start of a name */
    char new_text[MAX_RENAME_TEXT + 1];
};

struct renames {
    struct rename items[MAX_RENAMES];
    unsigned count;
};

/* An input's tensors, and its name for messages. */
struct named_tensors {
    const char *label;
    const struct contents *contents;
};

/* Which tensor of another input goes with each of the first's. */
struct pairing {
    struct named_tensors first, other;
    const struct tensor **partners; /* for each of the first's; NULL where the other lacks it */
    bool *taken;                    /* for each of the other's: whether it is a partner */
    size_t pairs, alike;            /* how many have a partner, and how many one of their shape */
    char **renamed; /* for each of the first's and then the other's: its new name, or NULL */
};

/* Takes a pairing with only `first` and `other` set. Fails if two tensors of one input get the same
 * name. The caller frees the pairing, after a failure too. */
gpusum_status pairing_make(struct pairing *pairing, const struct renames *renames,
                           gpusum_error *err);

void pairing_free(struct pairing *pairing);

/* The names that tensors were paired by. */
const char *pairing_first_name(const struct pairing *pairing, size_t index);
const char *pairing_other_name(const struct pairing *pairing, size_t index);

/* Whether every tensor of both inputs has a partner of its shape. */
static inline bool pairing_is_whole(const struct pairing *pairing)
{
    return pairing->alike == pairing->first.contents->count &&
           pairing->alike == pairing->other.contents->count;
}

#endif
