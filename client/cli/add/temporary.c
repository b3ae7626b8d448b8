#include "client/cli/add/temporary.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/add/path.h"
#include "common/random.h"
#include "common/util.h"

struct name {
    struct name *earlier;
    char path[];
};

/* Static for the signal handler. The newest comes first, so a folder is removed after its files. */
static struct name *_Atomic newest;

void temporary_remove_all(void)
{
    for (const struct name *name = newest; name; name = name->earlier)
        if (unlink(name->path) != 0)
            rmdir(name->path);
}

static void remove_all_and_die(int number)
{
    int saved = errno;
    temporary_remove_all();
    signal(number, SIG_DFL);
    raise(number);
    errno = saved;
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXCPU, SIGBUS};
    const struct sigaction action = {.sa_handler = remove_all_and_die};
    for (size_t i = 0; i < COUNT_OF(fatal); i++) {
        struct sigaction before;
        if (sigaction(fatal[i], nullptr, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup */
            sigaction(fatal[i], &action, nullptr);
    }
}

/* Adds a name to the list: the first `length` bytes of `start`, then `middle`, then `end`. */
static const char *remember(const char *start, size_t length, const char *middle, const char *end)
{
    size_t size = length + strlen(middle) + strlen(end) + 1;
    struct name *name = malloc(sizeof *name + size);
    if (!name)
        return nullptr;
    snprintf(name->path, size, "%.*s%s%s", (int)length, start, middle, end);
    name->earlier = newest;
    newest = name;
    return name->path;
}

const char *temporary_beside(const char *path)
{
    uint64_t random;
    if (random_fill(&random, sizeof random, nullptr))
        return nullptr;
    char digits[2 * sizeof random + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, random);
    catch_signals();
    return remember(path, path_folder_length(path), ".gpu-sum-", digits);
}

const char *temporary_inside(const char *folder, const char *name)
{
    return remember(folder, strlen(folder), "/", name);
}
