/* Reading the limits of control groups, from made-up files. */
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "common/cgroup.h"
#include "common/util.h"

#define GROUPS "sys/fs/cgroup/"

static char root[32];

static int make_root(void **)
{
    snprintf(root, sizeof root, "/tmp/gpusum-XXXXXX");
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static int remove_root(void **)
{
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Writes a file below the root, and makes its folders. */
static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static void assert_limits(size_t memory, size_t cores)
{
    struct cgroup_limits limits = cgroup_read_limits(root);
    assert_int_equal(limits.memory, memory);
    assert_int_equal(limits.cores, cores);
}

static void there_may_be_no_limit(void **)
{
    assert_limits(SIZE_MAX, SIZE_MAX);
    put("proc/self/cgroup", "4:memory:/\n1:cpu:/\nnonsense\n0::/");
    put(GROUPS "memory.max", "max");
    put(GROUPS "cpu.max", "max 100000");
    put(GROUPS "memory/memory.limit_in_bytes", "9223372036854771712");
    put(GROUPS "cpu/cpu.cfs_quota_us", "-1");
    put(GROUPS "cpu/cpu.cfs_period_us", "100000");
    assert_limits(SIZE_MAX, SIZE_MAX);
}

static void a_container_has_its_limits_at_the_top(void **)
{
    put("proc/self/cgroup", "0::/");
    put(GROUPS "memory.max", "536870912");
    put(GROUPS "cpu.max", "10000 100000");
    assert_limits(512 * MIB, 1);
}

static void the_lowest_limit_above_a_service_counts(void **)
{
    put("proc/self/cgroup", "0::/a.slice/b:c.service");
    put(GROUPS "other.slice/memory.max", "4096");
    put(GROUPS "a.slice/memory.max", "4294967296");
    put(GROUPS "a.slice/cpu.max", "800000 100000");
    put(GROUPS "a.slice/b:c.service/memory.max", "21474836480");
    put(GROUPS "a.slice/b:c.service/cpu.max", "125000 50000");
    assert_limits(4 * GIB, 3);
    put(GROUPS "a.slice/b:c.service/memory.high", "1073741824");
    assert_limits(GIB, 3);
}

static void version_1_names_a_group_that_a_container_does_not_see(void **)
{
    put("proc/self/cgroup", "5:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/");
    put(GROUPS "memory/memory.limit_in_bytes", "268435456");
    put(GROUPS "cpu,cpuacct/cpu.cfs_quota_us", "200000");
    put(GROUPS "cpu,cpuacct/cpu.cfs_period_us", "100000");
    assert_limits(256 * MIB, 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(there_may_be_no_limit),
        TEST(a_container_has_its_limits_at_the_top),
        TEST(the_lowest_limit_above_a_service_counts),
        TEST(version_1_names_a_group_that_a_container_does_not_see),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
