/* Checks for the programs that pytest runs. A failed one says why, and ends the process. */
#ifndef TESTS_PROGRAMS_CHECK_H
#define TESTS_PROGRAMS_CHECK_H

#include <stdio.h>
#include <unistd.h>

#include <gpusum.h>

#define CHECK(condition, format, ...)                                                              \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: " format "\n", __FILE__, __LINE__,                         \
                    #condition __VA_OPT__(, ) __VA_ARGS__);                                        \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)

/* Calls a function of the library, adding the error as its last argument. */
#define EXPECT(status, function, ...)                                                              \
    do {                                                                                           \
        gpusum_error err_;                                                                         \
        CHECK(function(__VA_ARGS__, &err_) == (status), "%s", err_.message);                       \
    } while (0)

#endif
