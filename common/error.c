#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

void text_tame(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = '?';
}

void error_set(gpusum_error *err, gpusum_status status, const char *format, ...)
{
    if (!err)
        return;
    gpusum_error fresh = {.status = status};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    text_tame(fresh.message);
    *err = fresh;
}

gpusum_status error_clear(gpusum_error *err)
{
    if (err) {
        err->status = GPUSUM_OK;
        err->element = 0;
        err->message[0] = '\0';
    }
    return GPUSUM_OK;
}
