#include "client/cli/add/pattern.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <locale.h>
#include <string.h>
#include <sys/stat.h>

#define DIGITS "0123456789"

/* Whether a shell could list `a` before `b`: by bytes, by number, or in the user's language. */
static bool in_shell_order(const char *a, const char *b)
{
    if (strcmp(a, b) < 0 || strverscmp(a, b) < 0)
        return true;
    locale_t locale = newlocale(LC_COLLATE_MASK, "", (locale_t)0);
    if (!locale)
        return false;
    bool before = strcoll_l(a, b, locale) < 0;
    freelocale(locale);
    return before;
}

/* Whether two names differ in nothing but their numbers. */
static bool same_series(const char *a, const char *b)
{
    while (*a || *b) {
        size_t a_digits = strspn(a, DIGITS), b_digits = strspn(b, DIGITS);
        if (a_digits && b_digits) {
            a += a_digits;
            b += b_digits;
        } else if (*a++ != *b++) {
            return false;
        }
    }
    return true;
}

static unsigned times_among(const char *name, char *const *names, unsigned count)
{
    unsigned times = 0;
    for (unsigned i = 0; i < count; i++)
        times += strcmp(name, names[i]) == 0;
    return times;
}

/* Whether `name[at]` continues a word or a number. */
static bool within_word(const char *name, size_t at)
{
    unsigned char before = at ? name[at - 1] : 0, here = name[at];
    return (islower(here) && isalpha(before)) || (isdigit(here) && isdigit(before));
}

static char *append_escaped(char *to, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", text[i]))
            *to++ = '\\';
        *to++ = text[i];
    }
    *to = '\0';
    return to;
}

/* The narrowest pattern that someone would type for two names: the whole words that they share at
 * each end, with `?` or `*` between. Each name is shorter than PATH_MAX. */
static void guess_pattern(char pattern[2 * PATH_MAX], const char *a, const char *b)
{
    size_t start = 0, a_end = strlen(a), b_end = strlen(b);
    while (a[start] && a[start] == b[start])
        start++;
    while (start > 0 && (within_word(a, start) || within_word(b, start)))
        start--;
    for (; MIN(a_end, b_end) > start && a[a_end - 1] == b[b_end - 1]; b_end--)
        a_end--;
    for (; a[a_end] && (within_word(a, a_end) || within_word(b, b_end)); b_end++)
        a_end++;
    char *at = append_escaped(pattern, a, start);
    *at++ = a_end == start + 1 && b_end == start + 1 ? '?' : '*';
    append_escaped(at, a + a_end, strlen(a + a_end));
}

/* Whether the pattern of the first two followers, or of `out` and the only one, gives `out` and
 * otherwise only followers. */
static bool is_whole_expansion(const char *out, char *const *followers, unsigned count)
{
    const char *other = count > 1 ? followers[1] : out;
    if (MAX(strlen(followers[0]), strlen(other)) >= PATH_MAX)
        return false;
    char pattern[2 * PATH_MAX];
    guess_pattern(pattern, followers[0], other);
    glob_t found = {0};
    bool whole = glob(pattern, GLOB_NOSORT, nullptr, &found) == 0 && found.gl_pathc <= count + 1 &&
                 times_among(out, found.gl_pathv, (unsigned)found.gl_pathc);
    for (size_t i = 0; whole && i < found.gl_pathc; i++)
        whole =
            strcmp(found.gl_pathv[i], out) == 0 || times_among(found.gl_pathv[i], followers, count);
    globfree(&found);
    return whole;
}

/* Whether the output is newer than all the followers, as the result of an earlier run would be. */
static bool is_newest(const struct stat *out, char *const *followers, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct stat input;
        if (stat(followers[i], &input) == 0 &&
            (input.st_mtim.tv_sec != out->st_mtim.tv_sec
                 ? input.st_mtim.tv_sec > out->st_mtim.tv_sec
                 : input.st_mtim.tv_nsec >= out->st_mtim.tv_nsec))
            return false;
    }
    return true;
}

bool pattern_gave_output(const struct add_request *request, char *const *followers, unsigned count)
{
    const char *out = request->out_path;
    struct stat file;
    if (count == 0 || stat(out, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0 ||
        !in_shell_order(out, followers[0]))
        return false;
    /* Naming it as an input too shows intent, unless the whole pattern was typed twice. */
    if (times_among(out, request->paths, request->count) >=
        times_among(followers[0], request->paths, request->count))
        return false;
    if (same_series(out, followers[0]))
        return true;
    if (request->count == 1)
        return is_whole_expansion(out, followers, count);
    /* Without numbers, the names alone could as well be those of a command that is run again. */
    return count >= 2 && !same_series(followers[0], followers[1]) &&
           in_shell_order(followers[0], followers[1]) &&
           is_whole_expansion(out, followers, count) && !is_newest(&file, followers, count);
}

/* The length of a path up to the first number in its file name; 0 if no word comes before one. */
static size_t stem_length(const char *name)
{
    const char *file = basename(name);
    size_t word = strcspn(file, DIGITS);
    return word && file[word] ? (size_t)(file - name) + word : 0;
}

bool pattern_took_output(const struct add_request *request)
{
    const char *out = request->out_path;
    for (unsigned i = 2; i < request->count; i++) {
        const char *first = request->paths[i - 2], *second = request->paths[i - 1];
        size_t stem = stem_length(second);
        if (strcmp(request->paths[i], out) == 0 && stem && strncmp(out, second, stem) == 0 &&
            same_series(first, second) && !same_series(second, out) &&
            in_shell_order(first, second) && in_shell_order(second, out))
            return true;
    }
    return false;
}
