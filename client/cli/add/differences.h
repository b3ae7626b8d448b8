/* Tells the user how the inputs' tensors differ from the first's in name or shape.
 *
 * With --missing copy it lists what is copied and what is ignored. Without, it makes an error that
 * counts the differences, shows a few, and gives the options that would work. */
#ifndef CLIENT_CLI_ADD_DIFFERENCES_H
#define CLIENT_CLI_ADD_DIFFERENCES_H

#include "client/cli/add/request.h"

/* Start with it zeroed, but for the request. */
struct differences {
    const struct add_request *request;
    unsigned inputs;                 /* that differ */
    size_t missing, reshaped, extra; /* tensors, over all those inputs */

    FILE *lines; /* open from the first difference on */
    char *text;
    size_t size;
    unsigned unlisted; /* inputs for which the text had no room */

    struct renames advised; /* the user's, and then those that would help */
    bool needs_copy;        /* even with those */
    bool unrelated;         /* an input has nothing to sum, even with those */
};

/* Takes note of a pairing that is not whole. False when out of memory. */
bool differences_add(struct differences *differences, const struct pairing *pairing);

/* The error for differences that the user has not allowed. */
gpusum_status differences_refuse(const struct differences *differences, const char *first_label,
                                 gpusum_error *err);

/* Prints a line for each input and kind of difference. */
void differences_print_lists(const struct differences *differences, FILE *stream);

/* Prints the options to add, if any would help. */
void differences_print_advice(const struct differences *differences, FILE *stream);

void differences_free(struct differences *differences);

#endif
