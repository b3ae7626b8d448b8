/* Left to itself, libconfig 1.5 wraps integers at 32 bits, takes an unclosed comment or string as
 * the end of the file, exits on an @include of a directory, and needs quadratic time for a group.
 * Version 1.7 differs from it: it reads 0100 as octal, ends a string at \x00, and allows several
 * commas in a row. So the text is first copied token by token, and all these are mended or refused
 * on the way. A file then means the same on both versions. */
#include "service/config/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"

#define BLANKS " \t\n\f\v\a\b"
#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\xc2\xa0" /* as in text that is copied from a web page */
#define WORD DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.*"

enum { MAX_SETTINGS = 1000 };

static bool is_comment(const char *at)
{
    return at[0] == '#' || (at[0] == '/' && (at[1] == '/' || at[1] == '*'));
}

/* The end of the token or comment that starts at `at`, or NULL if it is never closed. */
static const char *token_end(const char *at)
{
    if (at[0] == '/' && at[1] == '*') {
        const char *close = strstr(at + 2, "*/");
        return close ? close + 2 : nullptr;
    }
    if (is_comment(at))
        return strchrnul(at, '\n');
    if (*at == '"') {
        for (at++; *at && *at != '"' && *at != '\n'; at++)
            at += at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
        return *at == '"' ? at + 1 : nullptr;
    }
    size_t word = strspn(at, WORD);
    return at + (word ? word : 1);
}

/* The first digit that counts, if `at` starts a number; otherwise `at`. */
static const char *skip_leading_zeros(const char *at)
{
    while (at[0] == '0' && isdigit((unsigned char)at[1]))
        at++;
    return at;
}

/* Whether a token is an integer that may need more than 32 bits. */
static bool is_long_integer(const char *at, size_t length)
{
    bool hex = at[0] == '0' && (at[1] == 'x' || at[1] == 'X');
    return length >= 10 &&
           length == (hex ? 2 + strspn(at + 2, DIGITS "abcdefABCDEF") : strspn(at, DIGITS));
}

/* Leaves out each \x00. The string is split in two there, which libconfig joins again, so that the
 * text on both sides cannot form a new escape. */
static char *copy_string(char *out, const char *at, const char *end)
{
    while (at < end) {
        if (strncasecmp(at, "\\x00", 4) == 0) {
            out = stpcpy(out, "\"\"");
            at += 4;
        } else {
            size_t length = *at == '\\' ? 2 : 1;
            out = mempcpy(out, at, length);
            at += length;
        }
    }
    return out;
}

/* Writes the mended form of a token, and returns the end of what it wrote. */
static char *copy_token(char *out, const char *at, const char *end)
{
    if (*at == '"')
        return copy_string(out, at, end);
    at = skip_leading_zeros(at);
    out = mempcpy(out, at, (size_t)(end - at));
    if (is_long_integer(at, (size_t)(end - at)))
        *out++ = 'L';
    return out;
}

static gpusum_status refuse(const char *text, const char *at, const char *path, const char *why,
                            gpusum_error *err)
{
    unsigned line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return FAIL(err, GPUSUM_INVALID, "%s:%u: %s", path, line, why);
}

/* Writes `text` to `out` with its lines kept, plain spaces, mended tokens, no comma before the end
 * of a list, and a last newline. */
static gpusum_status mend(char *out, const char *text, const char *path, gpusum_error *err)
{
    char *comma = nullptr; /* the last token, if it was a comma */
    unsigned settings = 0;
    for (const char *at = text, *end; *at; at = end) {
        if (strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0) {
            end = at + strlen(NO_BREAK_SPACE);
            *out++ = ' ';
            continue;
        }
        if (!(end = token_end(at)))
            return refuse(text, at, path,
                          *at == '"' ? "a \" is not closed on its line" : "a /* is never closed",
                          err);
        if (*at == '@')
            return refuse(text, at, path, "@include is not allowed; use one file", err);
        if ((*at == '=' || *at == ':') && ++settings > MAX_SETTINGS)
            return refuse(text, at, path, "far more settings than the worker has", err);
        if (comma && *at == ',')
            return refuse(text, at, path, "two commas have nothing between them", err);
        if (comma && (*at == ']' || *at == ')'))
            *comma = ' ';
        if (!is_comment(at) && !strchr(BLANKS, *at))
            comma = *at == ',' ? out : nullptr;
        out = copy_token(out, at, end);
    }
    memcpy(out, "\n", sizeof "\n");
    return GPUSUM_OK;
}

static gpusum_status explain(const config_t *tree, const char *text, const char *path,
                             gpusum_error *err)
{
    const char *why = config_error_text(tree);
    int line = 1;
    for (; *text && line < config_error_line(tree); text++)
        line += *text == '\n';
    text += strspn(text, " \t");
    if (!*text)
        return FAIL(err, GPUSUM_INVALID, "%s:%d: the file ends inside a setting, a [ or a {", path,
                    line);
    size_t length = strcspn(text, "\n");
    return FAIL(err, GPUSUM_INVALID, "%s:%d: %s in `%.*s`%s", path, line, why,
                length < 120 ? (int)length : 120, text,
                strcmp(why, "syntax error") == 0
                    ? "; sizes, times and other text go in double quotes, and keys in their group, "
                      "as in `limits = { memory = \"1GiB\"; };`"
                    : "");
}

gpusum_status config_parse(config_t *tree, const char *text, const char *path, gpusum_error *err)
{
    char *mended = malloc(2 * strlen(text) + sizeof "\n");
    if (!mended)
        return FAIL(err, GPUSUM_SYSTEM, "no memory to read %s", path);
    gpusum_status status = mend(mended, text, path, err);
    if (!status && !config_read_string(tree, mended))
        status = explain(tree, text, path, err);
    free(mended);
    return status;
}
