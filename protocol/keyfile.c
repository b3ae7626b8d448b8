#include "protocol/keyfile.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/textfile.h"
#include "common/util.h"

#define BLANKS " \t"

enum { KEY_LENGTH = sizeof(struct key) - 1 };

static const struct {
    const char *name, *tag;
} kinds[] = {
    [KEY_SECRET] = {"secret", "gpusum-secret-1"},
    [KEY_PUBLIC] = {"public", "gpusum-public-1"},
};

/* Five digits in base 85 stand for four bytes, so not every group of five is valid. */
static bool is_key(const char *text)
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz"
                                 "ABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    if (strlen(text) != KEY_LENGTH || strspn(text, digits) != KEY_LENGTH)
        return false;
    for (const char *group = text; *group; group += 5) {
        uint64_t value = 0;
        for (int i = 0; i < 5; i++)
            value = value * 85 + (uint64_t)(strchr(digits, group[i]) - digits);
        if (value > UINT32_MAX)
            return false;
    }
    return true;
}

/* Cuts the next line that is neither blank nor a comment off `*rest`. */
static char *next_line(char **rest)
{
    for (char *line; (line = strsep(rest, "\n"));) {
        line += strspn(line, BLANKS);
        if (*line && *line != '#')
            return line;
    }
    return nullptr;
}

/* No message quotes the file, which may hold a secret. */
static gpusum_status parse(char *text, const char *path, enum key_kind kind, struct key *key,
                           gpusum_error *err)
{
    enum key_kind other = kind == KEY_SECRET ? KEY_PUBLIC : KEY_SECRET;
    char *line = next_line(&text), *rest;
    if (!line)
        return FAIL(err, GPUSUM_INVALID, "%s holds no key", path);
    const char *tag = strtok_r(line, BLANKS, &rest), *z85 = strtok_r(nullptr, BLANKS, &rest);
    if (strcmp(tag, kinds[other].tag) == 0)
        return FAIL(err, GPUSUM_INVALID, "%s holds a %s key, where a %s key is needed", path,
                    kinds[other].name, kinds[kind].name);
    if (strcmp(tag, kinds[kind].tag) != 0)
        return FAIL(err, GPUSUM_INVALID,
                    "%s is not a key file: it should start with \"%s\" (gpu-sum keygen makes one)",
                    path, kinds[kind].tag);
    if (!z85 || !is_key(z85) || strtok_r(nullptr, BLANKS, &rest))
        return FAIL(err, GPUSUM_INVALID, "%s holds a damaged key: a key is %d characters of Z85",
                    path, KEY_LENGTH);
    if (next_line(&text))
        return FAIL(err, GPUSUM_INVALID, "%s holds more than its key; a file is for one key", path);
    memcpy(key->z85, z85, sizeof key->z85);
    return GPUSUM_OK;
}

gpusum_status keyfile_read(const char *path, enum key_kind kind, struct key *key, gpusum_error *err)
{
    char *text;
    gpusum_status status = textfile_read(path, 64 * KIB, &text, err);
    if (status)
        return status;
    size_t size = strlen(text);
    status = parse(text, path, kind, key, err);
    explicit_bzero(text, size);
    free(text);
    return status;
}

gpusum_status keyfile_write(const char *path, enum key_kind kind, const struct key *key,
                            gpusum_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot create %s: %m", path);
    gpusum_status status = GPUSUM_OK;
    if (dprintf(fd, "%s %s\n", kinds[kind].tag, key->z85) < 0 || fsync(fd) != 0) {
        status = FAIL(err, GPUSUM_SYSTEM, "cannot write %s: %m", path);
        unlink(path);
    }
    close(fd);
    return status;
}
