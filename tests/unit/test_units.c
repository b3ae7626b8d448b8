#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/units.h"
#include "common/util.h"

static void sizes_read_alike(void **)
{
    const char *spellings[] = {"4MiB",  "4M",      "4 mib",   " 4\tMB ",       "4Mi",
                               "4096k", "4194304", "4.0 MiB", "4194304 bytes", "0.00390625G"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        size_t bytes = 0;
        assert_true(size_parse(spellings[i], &bytes));
        assert_int_equal(bytes, 4 * MIB);
    }
}

static void doubtful_sizes_are_refused(void **)
{
    const char *bad[] = {
        "",     "MiB", "-1",    "1,024", "1,5G", "1.024",    "1e6",
        "0x10", "4.M", "4 M B", "4Mbit", "inf",  "8388608T", "18446744073709551617"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        if (size_parse(bad[i], &(size_t){0}))
            fail_msg("took \"%s\"", bad[i]);
}

static void times_need_a_unit(void **)
{
    nanos time = 0;
    assert_true(time_parse("1.5 s", &time));
    assert_int_equal(time, 1500 * MILLISECOND);
    assert_true(time_parse("2min", &time));
    assert_int_equal(time, 120 * SECOND);
    assert_false(time_parse("30", &time));
    assert_false(time_parse("99999999999999999999h", &time));
}

static void formats_are_short(void **)
{
    assert_string_equal(size_format(0).text, "0B");
    assert_string_equal(size_format(1536 * KIB).text, "1536KiB");
    assert_string_equal(size_format(SIZE_MAX).text, "18446744073709551615B");
    assert_string_equal(time_format(0).text, "0s");
    assert_string_equal(time_format(90 * SECOND).text, "90s");
}

static void formats_read_back(void **)
{
    for (int shift = 0; shift < 50; shift++)
        for (int64_t value = 0; value <= 1000LL << shift; value += 1LL << shift) {
            size_t bytes = 1;
            nanos time = 1;
            assert_true(size_parse(size_format((size_t)value).text, &bytes));
            assert_true(time_parse(time_format(value).text, &time));
            assert_int_equal(bytes, value);
            assert_int_equal(time, value);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_alike),  cmocka_unit_test(doubtful_sizes_are_refused),
        cmocka_unit_test(times_need_a_unit), cmocka_unit_test(formats_are_short),
        cmocka_unit_test(formats_read_back),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
