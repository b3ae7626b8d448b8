#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/host.h"
#include "service/observe/log.h"

/* What `act` writes to stderr. */
static const char *capture(void (*act)(void))
{
    static char text[1 << 16];
    int real = dup(STDERR_FILENO), file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    act();
    dup2(real, STDERR_FILENO);
    ssize_t size = pread(file, text, sizeof text - 1, 0);
    close(real);
    close(file);
    text[size > 0 ? size : 0] = '\0';
    return text;
}

static int count_lines(const char *text)
{
    int lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

static void log_some(void)
{
    log_line(LOG_LEVEL_DEBUG, "hidden");
    errno = ENOENT;
    log_warning("%s: %m", "two\nlines\x1b");
}

static void an_event_is_one_line(void **)
{
    const char *text = capture(log_some);
    assert_int_equal(count_lines(text), 1);
    assert_string_equal(strchr(text, 'Z'), "Z warning: two?lines?: No such file or directory\n");
}

/* Goes on into a second second, whose first line reports on the first. */
static void flood(void)
{
    for (int i = 0; i < 1000; i++)
        log_limited(LOG_LEVEL_WARNING, "bad request");
    for (nanos end = clock_now() + SECOND; clock_now() < end;)
        usleep(10000);
    log_limited(LOG_LEVEL_WARNING, "bad request");
}

static void a_flood_is_counted_not_printed(void **)
{
    nanos start = clock_now();
    const char *text = capture(flood);
    assert_in_range(count_lines(text), 6, 5 * (1 + (clock_now() - start) / SECOND));
    assert_non_null(strstr(text, "lines about clients were dropped"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_event_is_one_line),
        cmocka_unit_test(a_flood_is_counted_not_printed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
