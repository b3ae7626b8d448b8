/* The values that settings take. tests/test_config.py has the mistakes and their messages. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/util.h"
#include "service/config/config.h"

static struct config load_file(const char *path)
{
    struct config config;
    gpusum_error err;
    if (config_load(&config, path, nullptr, &err))
        fail_msg("%s", err.message);
    return config;
}

static struct config load_text(const char *text)
{
    char path[32];
    int fd = memfd_create("config", 0);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof path, "/dev/fd/%d", fd);
    struct config config = load_file(path);
    close(fd);
    return config;
}

/* Frees both. */
static void assert_same(struct config a, struct config b)
{
    json_t *first = config_to_json(&a, false), *second = config_to_json(&b, false);
    assert_true(json_equal(first, second));
    json_decref(first);
    json_decref(second);
    config_free(&a);
    config_free(&b);
}

#define UNUSUAL                                                                                    \
    "listen = [\"ipc:///tmp/a \\\"b\\\" \\\\ /*#@\", \"tcp://[::1]:1\"];\n"                        \
    "devices = [\"cuda:31\", \"cpu\"]; io_threads = 256;\n"                                        \
    "pipeline = { streams = 32; slot_size = \"65537\"; block_size = 1024; cpu_below = \"0B\"; };"  \
    "limits = { memory = \"5GiB\"; stall = \"1.5s\"; };\n"                                         \
    "security = { allow_plaintext = true; ipc_mode = \"660\"; };\n"                                \
    "metrics = { listen = \"127.0.0.1:9757\"; }; log = { level = \"DEBUG\"; };\n"

static void values_reach_their_fields(void **)
{
    struct config config = load_text(UNUSUAL);
    assert_int_equal(config.listen.count, 2);
    assert_string_equal(config.listen.items[0], "ipc:///tmp/a \"b\" \\ /*#@");
    assert_int_equal(config.pipeline.streams, 32);
    assert_int_equal(config.pipeline.slot_size, 65537);
    assert_int_equal(config.pipeline.cpu_below, 0);
    assert_int_equal(config.limits.memory, 5 * GIB);
    assert_int_equal(config.limits.stall, 1500 * MILLISECOND);
    assert_int_equal(config.limits.drain, 5 * SECOND);
    assert_true(config.security.allow_plaintext);
    assert_null(config.security.key);
    assert_int_equal(config.security.ipc_mode, 0660);
    assert_string_equal(config.metrics_listen, "127.0.0.1:9757");
    assert_int_equal(config.log_level, LOG_LEVEL_DEBUG);
    config_free(&config);
}

static void a_printed_config_reads_back(void **)
{
    struct config config = load_text(UNUSUAL);
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    config_print(&config, file);
    fclose(file);
    assert_same(config, load_text(text));
    free(text);
}

static void files_read_alike_however_they_are_typed(void **)
{
    const char *clean =
        "devices = [\"cpu\"];\npipeline = { streams = 3; slot_size = \"8MiB\"; };\n";
    const char *files[] = {
        "\xef\xbb\xbf"
        "devices = [\"cpu\"];\r\npipeline = { streams = 3; slot_size = \"8M\"; };\r\n",
        "# it's \"odd\rdevices = \"cpu\"\rpipeline: {streams: \"3\", slot_size: \"8 mib\"} # end",
        "devices\xc2\xa0= (\n\"cpu\", // one\n);\n/* @include \"x\" */ pipeline = {\n"
        "streams = 0000000003; slot_size = \"8388608\" };",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_same(load_text(clean), load_text(files[i]));
}

/* Left to themselves, libconfig 1.5 and 1.7 read these differently. */
static void files_read_alike_on_every_libconfig(void **)
{
    const char *pairs[][2] = {
        {"io_threads = 0100;", "io_threads = 100;"},
        {"io_threads = 089;", "io_threads = 89;"},
        {"io_threads = +010L;", "io_threads = 10;"},
        {"io_threads = 000;", "io_threads = 0;"},
        {"io_threads = 0x010;", "io_threads = 16;"},
        {"io_threads = 010devices = \"cpu\"", "io_threads = 10; devices = \"cpu\";"},
        {"devices = \"c\\x00pu\";", "devices = \"cpu\";"},
        {"listen = \"ipc://007\\\\x00\";", "listen = \"ipc://\\x30\\x307\\x5cx00\";"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_same(load_text(pairs[i][0]), load_text(pairs[i][1]));
}

static void an_empty_file_gives_the_defaults(void **)
{
    assert_same(load_text(""), load_file(nullptr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_reach_their_fields),
        cmocka_unit_test(a_printed_config_reads_back),
        cmocka_unit_test(files_read_alike_however_they_are_typed),
        cmocka_unit_test(files_read_alike_on_every_libconfig),
        cmocka_unit_test(an_empty_file_gives_the_defaults),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
