#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/util.h"
#include "protocol/keyfile.h"

#define KEY "0123456789abcdefghijK#LMNOPQRS.-:+=^!/*?"
#define SECRET "gpusum-secret-1 "
#define PATH "test.key"

static char folder[] = "/tmp/gpusum-XXXXXX";

static int enter_folder(void **)
{
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **)
{
    unlink(PATH);
    return rmdir(folder);
}

static void save(const char *text)
{
    FILE *file = fopen(PATH, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void a_written_key_is_private_and_kept(void **)
{
    struct key key = {"0123456789012345678901234567890123456789"}, back;
    struct stat about;
    umask(0);
    unlink(PATH);
    assert_int_equal(keyfile_write(PATH, KEY_PUBLIC, &key, nullptr), GPUSUM_OK);
    assert_int_equal(stat(PATH, &about), 0);
    assert_int_equal(about.st_mode & 0777, 0600);
    assert_int_equal(keyfile_write(PATH, KEY_SECRET, &key, nullptr), GPUSUM_SYSTEM);
    assert_int_equal(keyfile_read(PATH, KEY_PUBLIC, &back, nullptr), GPUSUM_OK);
    assert_string_equal(back.z85, key.z85);
}

static void edited_files_read_alike(void **)
{
    const char *files[] = {
        SECRET KEY,
        "\xef\xbb\xbf" SECRET KEY "\r\n",
        "# for the test\r\r" SECRET KEY "\r",
        "\n  " SECRET "\t" KEY " \n\n# the end",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct key key;
        save(files[i]);
        assert_int_equal(keyfile_read(PATH, KEY_SECRET, &key, nullptr), GPUSUM_OK);
        assert_string_equal(key.z85, KEY);
    }
}

static void errors_name_the_cause_but_not_the_key(void **)
{
    const char *cases[][2] = {
        {"", "no key"},
        {KEY, "not a key file"},
        {"gpusum-public-1 " KEY, "a public key, where a secret key is needed"},
        {SECRET, "damaged"},
        {SECRET KEY "0", "damaged"},
        {SECRET KEY " more", "damaged"},
        {SECRET "0123456789abcdefghij0123456789abcde~0000", "damaged"},
        {SECRET "0123456789abcdefghij0123456789abcde%nSc1", "damaged"}, /* 2^32 */
        {SECRET KEY "\n" SECRET KEY, "one key"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gpusum_error err;
        save(cases[i][0]);
        assert_int_equal(keyfile_read(PATH, KEY_SECRET, &(struct key){0}, &err), GPUSUM_INVALID);
        if (!strstr(err.message, cases[i][1]) || !strstr(err.message, PATH) ||
            strstr(err.message, "abcdefghij"))
            fail_msg("case %zu: %s", i, err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_written_key_is_private_and_kept),
        cmocka_unit_test(edited_files_read_alike),
        cmocka_unit_test(errors_name_the_cause_but_not_the_key),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
