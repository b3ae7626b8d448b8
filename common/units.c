#include "common/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/util.h"

#define BLANKS " \t"
#define DIGITS "0123456789"

/* Lists of units ascend, and end in a scale of 0. The first name is the one that is printed. */
struct unit {
    uint64_t scale;
    const char *names[5];
};

static const struct unit size_units[] = {
    {1, {"B", "", "byte", "bytes"}},        {KIB, {"KiB", "K", "Ki", "KB"}},
    {MIB, {"MiB", "M", "Mi", "MB"}},        {GIB, {"GiB", "G", "Gi", "GB"}},
    {1024 * GIB, {"TiB", "T", "Ti", "TB"}}, {0},
};

static const struct unit time_units[] = {
    {1, {"ns"}},
    {MICROSECOND, {"us"}},
    {MILLISECOND, {"ms"}},
    {SECOND, {"s", "sec", "second", "seconds"}},
    {60 * SECOND, {"min", "m", "minute", "minutes"}},
    {3600 * SECOND, {"h", "hour", "hours"}},
    {0},
};

/* The scale of the unit that `text` names, or 0. */
static uint64_t scale_of(const struct unit *unit, const char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, BLANKS);
    if (text[length + strspn(text + length, BLANKS)])
        return 0;
    for (; unit->scale; unit++)
        for (const char *const *name = unit->names; *name; name++)
            if (strlen(*name) == length && strncasecmp(text, *name, length) == 0)
                return unit->scale;
    return 0;
}

/* Works in integers: strtod would round, follow the locale, and take "inf" or "0x1p4". */
static bool parse(const struct unit *units, const char *text, int64_t *value)
{
    text += strspn(text, BLANKS);
    size_t whole = strspn(text, DIGITS);
    size_t decimals = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    const char *end = text + whole + (decimals ? 1 + decimals : 0);
    uint64_t scale = scale_of(units, end);
    if (!scale || end == text || whole + decimals > 20 || (decimals && scale == 1))
        return false;

    unsigned __int128 number = 0;
    for (; text < end; text++)
        if (*text != '.')
            number = number * 10 + (unsigned)(*text - '0');
    for (number *= scale; decimals; decimals--)
        number /= 10;
    if (number > INT64_MAX)
        return false;
    *value = (int64_t)number;
    return true;
}

static struct unit_text format(const struct unit *unit, uint64_t value)
{
    while (value && unit[1].scale && value % unit[1].scale == 0)
        unit++;
    struct unit_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64 "%s", value / unit->scale, unit->names[0]);
    return result;
}

bool size_parse(const char *text, size_t *bytes)
{
    int64_t value;
    if (!parse(size_units, text, &value))
        return false;
    *bytes = (size_t)value;
    return true;
}

bool time_parse(const char *text, nanos *time)
{
    return parse(time_units, text, time);
}

struct unit_text size_format(size_t bytes)
{
    return format(size_units, bytes);
}

struct unit_text time_format(nanos time)
{
    return time ? format(time_units, (uint64_t)time) : (struct unit_text){"0s"};
}
