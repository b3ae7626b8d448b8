#include "common/cgroup.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/textfile.h"
#include "common/util.h"

#define NO_LIMIT SIZE_MAX
constexpr size_t MAX_FILE = 32 * KIB;

/* The text of a file, for the caller to free, or NULL. */
static char *read_file(const char *folder, const char *name)
{
    char path[PATH_MAX], *text = nullptr;
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path)
        textfile_read(path, MAX_FILE, &text, nullptr);
    return text;
}

/* The number in column 0 or 1 of a file. "No limit" is written as "max", -1 or nearly 2^63. */
static size_t read_number(const char *folder, const char *name, int column)
{
    char *text = read_file(folder, name);
    long long number = text ? strtoll(column ? strchrnul(text, ' ') : text, nullptr, 10) : 0;
    free(text);
    return number > 0 && number < LLONG_MAX / 2 ? (size_t)number : NO_LIMIT;
}

static void lower_memory(struct cgroup_limits *limits, size_t bytes)
{
    limits->memory = MIN(limits->memory, bytes);
}

static void lower_cores(struct cgroup_limits *limits, size_t quota, size_t period)
{
    if (quota != NO_LIMIT && period != NO_LIMIT)
        limits->cores = MIN(limits->cores, howmany(quota, period));
}

/* A group has the files of version 2 or those of version 1. */
static void read_group(struct cgroup_limits *limits, const char *folder)
{
    lower_memory(limits, read_number(folder, "memory.max", 0));
    lower_memory(limits, read_number(folder, "memory.high", 0));
    lower_cores(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));

    lower_memory(limits, read_number(folder, "memory.limit_in_bytes", 0));
    lower_cores(limits, read_number(folder, "cpu.cfs_quota_us", 0),
                read_number(folder, "cpu.cfs_period_us", 0));
}

/* Reads `group` and each group above it. A container may have its own group mounted as the top one.
 * The longer paths are then missing, and the limits are found at the last step. */
static void read_hierarchy(struct cgroup_limits *limits, const char *root, const char *controllers,
                           char *group)
{
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        read_group(limits, folder);
    }
}

struct cgroup_limits cgroup_read_limits(const char *root)
{
    struct cgroup_limits limits = {NO_LIMIT, NO_LIMIT};
    char *text = read_file(root, "proc/self/cgroup");
    /* A line is NUMBER:CONTROLLERS:GROUP. Version 2 has one line, which names no controllers. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (!*controllers || strstr(controllers, "cpu") || strstr(controllers, "memory")))
            read_hierarchy(&limits, root, controllers, line);
    }
    free(text);
    return limits;
}

static struct cgroup_limits own_limits;

static void read_own_limits(void)
{
    own_limits = cgroup_read_limits("");
}

struct cgroup_limits cgroup_limits(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_own_limits);
    return own_limits;
}
