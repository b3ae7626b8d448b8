/* The command's output on a file system without O_TMPFILE, such as NFS; and its mapping. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "client/cli/add/output.h"
#include "common/pages.h"
#include "common/util.h"

int __wrap_open(const char *path, int flags, mode_t mode);

int __wrap_open(const char *path, int flags, mode_t mode)
{
    if ((flags & O_TMPFILE) != O_TMPFILE)
        return openat(AT_FDCWD, path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}

static size_t hidden_files(void)
{
    glob_t found = {0};
    glob(".gpu-sum-*", 0, nullptr, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_only_output_holds(const char *expected)
{
    char text[8] = {0};
    FILE *file = fopen("out", "r");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    assert_string_equal(text, expected);
    assert_int_equal(hidden_files(), 0);
}

static void begin(struct output *output, const char text[3])
{
    assert_int_equal(output_open(output, "out", 3, nullptr), GPUSUM_OK);
    assert_int_equal(output_write(output, text, 0, 3, nullptr), GPUSUM_OK);
    assert_int_equal(hidden_files(), 1);
}

static void write_whole(const char text[3])
{
    struct output output;
    begin(&output, text);
    assert_int_equal(output_commit(&output, true, nullptr), GPUSUM_OK);
    output_close(&output);
}

static void a_commit_replaces_the_file(void **)
{
    write_whole("old");
    write_whole("new");
    assert_only_output_holds("new");
}

static void a_failure_leaves_the_old_file(void **)
{
    write_whole("old");
    struct output output;
    begin(&output, "new");
    output_close(&output);
    assert_only_output_holds("old");
}

static void a_signal_leaves_the_old_file(void **)
{
    write_whole("old");
    pid_t child = fork();
    if (child == 0) {
        struct output output;
        signal(SIGINT, SIG_DFL); /* a shell's background jobs ignore it */
        if (!output_open(&output, "out", 3, nullptr) && hidden_files() == 1)
            raise(SIGINT);
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
    assert_only_output_holds("old");
}

static void a_mapping_and_write_fill_one_file_together(void **)
{
    enum { STEP = HUGE_PAGE, SIZE = 4 * STEP + 3 };
    static unsigned char expected[SIZE], found[SIZE];
    for (size_t i = 0; i < SIZE; i++)
        expected[i] = (unsigned char)(i % 251 + 1);
    struct output output;
    assert_int_equal(output_open(&output, "out", SIZE, nullptr), GPUSUM_OK);
    mapped_file_close(&output.mapping);
    assert_false(mapped_file_write(&output.mapping, expected, 0, STEP));
    assert_int_equal(ftruncate(output.fd, SIZE), 0);
    mapped_file_open(&output.mapping, output.fd, SIZE);
    assert_false(mapped_file_write(&output.mapping, expected, 0, STEP - 1));
    assert_false(mapped_file_write(&output.mapping, expected, 1, STEP));

    for (size_t at = 0; at < SIZE; at += STEP) {
        size_t bytes = MIN(STEP, SIZE - at);
        if (at / STEP % 2)
            assert_true(mapped_file_write(&output.mapping, expected + at, at, bytes));
        else
            assert_int_equal(output_write(&output, expected + at, at, bytes, nullptr), GPUSUM_OK);
    }
    assert_int_equal(output_commit(&output, false, nullptr), GPUSUM_OK);
    assert_int_equal(pread(output.fd, found, SIZE, 0), SIZE);
    output_close(&output);
    assert_memory_equal(found, expected, SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_replaces_the_file),
        cmocka_unit_test(a_failure_leaves_the_old_file),
        cmocka_unit_test(a_signal_leaves_the_old_file),
        cmocka_unit_test(a_mapping_and_write_fill_one_file_together),
    };
    char folder[] = "/tmp/gpusum-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    unlink("out");
    rmdir(folder);
    return failures;
}
