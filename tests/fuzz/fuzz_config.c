/* Takes the input as a size, a time and a whole config file. Whatever is accepted must print as
 * text that reads back the same. It does not call config_load, which opens files and resolves
 * names. */
#include <string.h>

#include <sanitizer/lsan_interface.h>

#include "common/units.h"
#include "service/config/keys.h"
#include "service/config/syntax.h"
#include "tests/fuzz/fuzz.h"

/* libconfig 1.5 loses the string at which it finds a syntax error: some bytes for each bad file. */
const char *__lsan_default_suppressions(void)
{
    return "leak:strbuf_append\nleak:libconfig_yylex\n";
}

static void try_units(const char *text)
{
    size_t bytes, bytes_again;
    if (size_parse(text, &bytes))
        REQUIRE(size_parse(size_format(bytes).text, &bytes_again) && bytes_again == bytes);
    nanos time, time_again;
    if (time_parse(text, &time))
        REQUIRE(time_parse(time_format(time).text, &time_again) && time_again == time);
}

/* The settings in `text` as config_print gives them, or NULL if it is refused. */
static char *reprint(const char *text)
{
    struct config_source source = {.path = "fuzz.conf"};
    struct config config = {0};
    gpusum_error err;
    char *printed = nullptr;
    size_t size;
    config_init(&source.tree);
    if (!config_parse(&source.tree, text, source.path, &err) &&
        !config_from_source(&config, &source, &err)) {
        FILE *file = open_memstream(&printed, &size);
        config_print(&config, file);
        fclose(file);
        json_decref(config_to_json(&config, false));
    } else {
        REQUIRE(strncmp(err.message, "fuzz.conf:", strlen("fuzz.conf:")) == 0);
    }
    config_free(&config);
    config_destroy(&source.tree);
    return printed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    try_units(text);
    char *once = reprint(text), *twice = once ? reprint(once) : nullptr;
    REQUIRE(!once || (twice && strcmp(once, twice) == 0));
    free(twice);
    free(once);
    free(text);
    return 0;
}
