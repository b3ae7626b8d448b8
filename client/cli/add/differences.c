#include "client/cli/add/differences.h"

#include <stdlib.h>

#include "client/cli/add/rename_guess.h"
#include "client/cli/cli.h"
#include "common/error.h"

/* An error shows a few names for each of a few inputs. With --missing copy every name is listed,
 * until the text reaches LONGEST_LIST. */
enum { NAMES_IN_ERROR = 3, INPUTS_IN_ERROR = 4, LONGEST_LIST = MIB };

/* The names that end one line. */
struct names {
    FILE *stream;
    size_t most, count;
};

/* Starts a line such as "B lacks 2 tensors, copied from the first input:". `if_copying` is printed
 * only with --missing copy. */
static struct names begin_line(const struct differences *differences, const char *label,
                               const char *verb, size_t count, const char *rest,
                               const char *if_copying)
{
    const bool copies = differences->request->copy_missing;
    cli_print_tame(differences->lines, "%s", label);
    fprintf(differences->lines, " %s %zu tensor%s%s%s:", verb, count, count == 1 ? "" : "s", rest,
            copies ? if_copying : "");
    return (struct names){differences->lines, copies ? SIZE_MAX : NAMES_IN_ERROR, 0};
}

/* False if the line has no room for it. */
static bool add_name(struct names *names, const char *name)
{
    if (names->count++ >= names->most)
        return false;
    cli_print_tame(names->stream, "%s '%.319s'", names->count > 1 ? "," : "", name);
    return true;
}

static void end_line(const struct names *names)
{
    fputs(names->count > names->most ? ", ...\n" : "\n", names->stream);
}

static void list_missing(const struct differences *differences, const struct pairing *pairing)
{
    const struct contents *first = pairing->first.contents;
    struct names names =
        begin_line(differences, pairing->other.label, "lacks", first->count - pairing->pairs, "",
                   ", copied from the first input");
    for (size_t i = 0; i < first->count; i++)
        if (!pairing->partners[i])
            add_name(&names, first->tensors[i].name);
    end_line(&names);
}

static void list_reshaped(const struct differences *differences, const struct pairing *pairing)
{
    const struct contents *first = pairing->first.contents;
    struct names names =
        begin_line(differences, pairing->other.label, "has", pairing->pairs - pairing->alike,
                   " in another shape", ", copied from the first input");
    for (size_t i = 0; i < first->count; i++) {
        const struct tensor *ours = &first->tensors[i], *theirs = pairing->partners[i];
        if (theirs && !tensor_same_shape(ours, theirs) && add_name(&names, theirs->name))
            fprintf(names.stream, " (%s, not %s)", shape_phrase(theirs->shape, theirs->rank).text,
                    shape_phrase(ours->shape, ours->rank).text);
    }
    end_line(&names);
}

static void list_extra(const struct differences *differences, const struct pairing *pairing)
{
    const struct contents *other = pairing->other.contents;
    struct names names =
        begin_line(differences, pairing->other.label, "has", other->count - pairing->pairs,
                   " that the first input lacks", ", ignored");
    for (size_t i = 0; i < other->count; i++)
        if (!pairing->taken[i])
            add_name(&names, other->tensors[i].name);
    end_line(&names);
}

static void list(const struct differences *differences, const struct pairing *pairing)
{
    if (pairing->pairs < pairing->first.contents->count)
        list_missing(differences, pairing);
    if (pairing->alike < pairing->pairs)
        list_reshaped(differences, pairing);
    if (pairing->pairs < pairing->other.contents->count)
        list_extra(differences, pairing);
}

/* Pairs the input again under the renames advised so far, and looks for more if `guess`. */
static void advise(struct differences *differences, const struct pairing *given, bool guess)
{
    struct pairing pairing = {.first = given->first, .other = given->other};
    if (pairing_make(&pairing, &differences->advised, nullptr) == GPUSUM_OK && guess)
        rename_guess(&pairing, &differences->advised);
    differences->needs_copy |= !pairing_is_whole(&pairing);
    differences->unrelated |= pairing.alike == 0;
    pairing_free(&pairing);
}

bool differences_add(struct differences *differences, const struct pairing *pairing)
{
    const struct add_request *request = differences->request;
    if (differences->inputs++ == 0) {
        differences->advised = request->renames;
        differences->lines = open_memstream(&differences->text, &differences->size);
        if (!differences->lines)
            return false;
    }
    differences->missing += pairing->first.contents->count - pairing->pairs;
    differences->reshaped += pairing->pairs - pairing->alike;
    differences->extra += pairing->other.contents->count - pairing->pairs;

    const bool is_early = differences->inputs <= INPUTS_IN_ERROR;
    if (request->copy_missing ? differences->size < LONGEST_LIST : is_early)
        list(differences, pairing);
    else
        differences->unlisted++;
    advise(differences, pairing, is_early);
    return fflush(differences->lines) == 0 && !ferror(differences->lines);
}

gpusum_status differences_refuse(const struct differences *differences, const char *first_label,
                                 gpusum_error *err)
{
    return FAIL(err, GPUSUM_INVALID,
                "the tensors differ from those of %s: %zu missing, %zu in another shape, %zu extra",
                first_label, differences->missing, differences->reshaped, differences->extra);
}

void differences_print_lists(const struct differences *differences, FILE *stream)
{
    if (differences->text)
        fputs(differences->text, stream);
    if (differences->unlisted)
        fprintf(stream, "and %u more of the inputs differ\n", differences->unlisted);
}

void differences_print_advice(const struct differences *differences, FILE *stream)
{
    const struct add_request *request = differences->request;
    const struct renames *advised = &differences->advised;
    const bool adds_copy = differences->needs_copy && !request->copy_missing;
    if (differences->unrelated || (advised->count <= request->renames.count && !adds_copy))
        return;
    fputs("to match them, add:", stream);
    for (unsigned i = request->renames.count; i < advised->count; i++)
        fprintf(stream, " --rename %s=%s", advised->items[i].old_text, advised->items[i].new_text);
    fputs(adds_copy ? " --missing copy\n" : "\n", stream);
}

void differences_free(struct differences *differences)
{
    if (differences->lines)
        fclose(differences->lines);
    free(differences->text);
}
