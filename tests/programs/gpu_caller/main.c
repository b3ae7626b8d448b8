/* A caller whose arrays are on a GPU, of the real driver or of its stand-in:
 *
 *   gpu_caller ENDPOINT SCENE [ARGUMENT...] [-g GPU] [-t TIMEOUT] [-i]
 *
 * With -i, SIGUSR1 interrupts the call that is under way.
 * It checks every result, and at the end prints the worker's info. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "tests/programs/gpu_caller/arrays.h"
#include "tests/programs/gpu_caller/scenes.h"

atomic_bool interrupted;

static void interrupt(int)
{
    interrupted = true;
}

static bool is_interrupted(void *)
{
    return interrupted;
}

static gpusum_options read_options(int argc, char **argv)
{
    gpusum_options options = {sizeof options, .timeout = 60};
    for (int option; (option = getopt(argc, argv, "g:t:i")) != -1;) {
        CHECK(option != '?', "bad option");
        if (option == 'g')
            device = (int)strtol(optarg, nullptr, 10);
        else if (option == 't')
            options.timeout = strtod(optarg, nullptr);
        else
            options.interrupted = is_interrupted;
    }
    signal(SIGUSR1, interrupt);
    return options;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(char **arguments);
    } scenes[] = {{"sums", sums},       {"totals", totals}, {"all-reduce", all_reduce},
                  {"rules", rules},     {"twice", twice},   {"for-ever", for_ever},
                  {"threads", threads}, {"orders", orders}};
    gpusum_options options = read_options(argc, argv);
    argc -= optind - 1;
    argv += optind - 1;
    size_t scene = 0;
    while (argc > 2 && scene < COUNT_OF(scenes) && strcmp(argv[2], scenes[scene].name) != 0)
        scene++;
    CHECK(argc > 2 && scene < COUNT_OF(scenes), "usage: gpu_caller ENDPOINT SCENE [ARGUMENT...]");

    OK(gpusum_connect, &client, argv[1], &options);
    gpusum_error err;
    CHECK(!gpu_driver_load(&err), "%s", err.message);
    enter_gpu();
    scenes[scene].play(argv + 3);

    char *info;
    OK(gpusum_info, client, &info);
    puts(info);
    free(info);
    gpusum_close(client);
    DRIVER(cuStreamDestroy, gpu.stream);
    return 0;
}
