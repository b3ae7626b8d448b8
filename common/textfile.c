#include "common/textfile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/units.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void normalise(char *text)
{
    const char *from = text;
    if (strncmp(from, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        from += strlen(BYTE_ORDER_MARK);
    for (; *from; from++)
        if (*from != '\r')
            *text++ = *from;
        else if (from[1] != '\n')
            *text++ = '\n';
    *text = '\0';
}

/* `text` has room for limit + 1 bytes. */
static gpusum_status fill(char *text, size_t limit, FILE *file, const char *path, gpusum_error *err)
{
    size_t size = fread(text, 1, limit + 1, file);
    if (ferror(file))
        return FAIL(err, GPUSUM_SYSTEM, "cannot read %s: %m", path);
    if (size > limit)
        return FAIL(err, GPUSUM_LIMIT, "%s is over the limit of %s", path, size_format(limit).text);
    if (memchr(text, '\0', size))
        return FAIL(err, GPUSUM_INVALID, "%s holds zero bytes; save it as UTF-8 text, not UTF-16",
                    path);
    text[size] = '\0';
    normalise(text);
    return GPUSUM_OK;
}

gpusum_status textfile_read(const char *path, size_t limit, char **text, gpusum_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL(err, GPUSUM_SYSTEM, "cannot open %s: %m", path);
    char *buffer = malloc(limit + 1);
    gpusum_status status = buffer ? fill(buffer, limit, file, path, err)
                                  : FAIL(err, GPUSUM_SYSTEM, "no memory to read %s", path);
    fclose(file);
    if (status)
        free(buffer);
    else
        *text = buffer;
    return status;
}
