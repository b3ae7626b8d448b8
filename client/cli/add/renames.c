#include "client/cli/add/renames.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

/* A tensor under the name that it is paired by. */
struct key {
    const char *name;
    const struct tensor *tensor;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Where the new text holds the old, as in `layers=model.layers`, a name that has the new text
 * already is left as it is. So a rename works whichever input needs it. */
static void print_renamed(const char *name, const struct rename *rename, FILE *stream)
{
    if (!*rename->old_text) {
        fprintf(stream, "%s%s", starts_with(name, rename->new_text) ? "" : rename->new_text, name);
        return;
    }
    const bool grows = strstr(rename->new_text, rename->old_text) != nullptr;
    while (*name) {
        const char *found = grows && starts_with(name, rename->new_text) ? rename->new_text
                            : starts_with(name, rename->old_text)        ? rename->old_text
                                                                         : nullptr;
        if (found)
            fputs(rename->new_text, stream);
        else
            fputc(*name, stream);
        name += found ? strlen(found) : 1;
    }
}

/* Sets `*renamed` if any rename touches the name. False when out of memory. */
static bool apply(char **renamed, const char *name, const struct renames *renames)
{
    for (unsigned turn = 0; turn < renames->count; turn++) {
        if (!strstr(name, renames->items[turn].old_text))
            continue;
        char *next = nullptr;
        size_t size;
        FILE *stream = open_memstream(&next, &size);
        if (!stream)
            return false;
        print_renamed(name, &renames->items[turn], stream);
        bool failed = ferror(stream);
        failed |= fclose(stream) != 0;
        free(*renamed);
        name = *renamed = next;
        if (failed)
            return false;
    }
    return true;
}

static int by_name(const void *left, const void *right)
{
    const struct key *a = left, *b = right;
    return strcmp(a->name, b->name);
}

/* Fills a key for each tensor, and sorts them. */
static gpusum_status make_keys(struct key *keys, char **renamed, struct named_tensors input,
                               const struct renames *renames, gpusum_error *err)
{
    const size_t count = input.contents->count;
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor = &input.contents->tensors[i];
        if (!apply(&renamed[i], tensor->name, renames))
            return FAIL(err, GPUSUM_SYSTEM, "out of memory");
        keys[i] = (struct key){renamed[i] ? renamed[i] : tensor->name, tensor};
    }
    qsort(keys, count, sizeof *keys, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&keys[i - 1], &keys[i]) == 0)
            return FAIL(err, GPUSUM_INVALID, "%s: --rename gives %s and %s the same name",
                        input.label, tensor_phrase(keys[i - 1].tensor).text,
                        tensor_phrase(keys[i].tensor).text);
    return GPUSUM_OK;
}

static void pair_keys(struct pairing *pairing, const struct key *first, const struct key *other)
{
    const struct contents *ours = pairing->first.contents, *theirs = pairing->other.contents;
    for (size_t i = 0, k = 0; i < ours->count && k < theirs->count;) {
        int order = by_name(&first[i], &other[k]);
        if (order == 0) {
            pairing->partners[first[i].tensor - ours->tensors] = other[k].tensor;
            pairing->taken[other[k].tensor - theirs->tensors] = true;
            pairing->pairs++;
            pairing->alike += tensor_same_shape(first[i].tensor, other[k].tensor);
        }
        i += order <= 0;
        k += order >= 0;
    }
}

gpusum_status pairing_make(struct pairing *pairing, const struct renames *renames,
                           gpusum_error *err)
{
    const size_t ours = pairing->first.contents->count, theirs = pairing->other.contents->count;
    struct key *keys = calloc(ours + theirs + 1, sizeof *keys);
    pairing->partners = calloc(ours + 1, sizeof(const struct tensor *));
    pairing->taken = calloc(theirs + 1, sizeof *pairing->taken);
    pairing->renamed = calloc(ours + theirs + 1, sizeof *pairing->renamed);
    gpusum_status status = keys && pairing->partners && pairing->taken && pairing->renamed
                               ? make_keys(keys, pairing->renamed, pairing->first, renames, err)
                               : FAIL(err, GPUSUM_SYSTEM, "out of memory");
    if (!status)
        status = make_keys(keys + ours, pairing->renamed + ours, pairing->other, renames, err);
    if (!status)
        pair_keys(pairing, keys, keys + ours);
    free(keys);
    return status;
}

void pairing_free(struct pairing *pairing)
{
    const size_t names = pairing->first.contents->count + pairing->other.contents->count;
    for (size_t i = 0; pairing->renamed && i < names; i++)
        free(pairing->renamed[i]);
    free(pairing->renamed);
    free(pairing->partners);
    free(pairing->taken);
}

const char *pairing_first_name(const struct pairing *pairing, size_t index)
{
    const char *renamed = pairing->renamed[index];
    return renamed ? renamed : pairing->first.contents->tensors[index].name;
}

const char *pairing_other_name(const struct pairing *pairing, size_t index)
{
    const char *renamed = pairing->renamed[pairing->first.contents->count + index];
    return renamed ? renamed : pairing->other.contents->tensors[index].name;
}
