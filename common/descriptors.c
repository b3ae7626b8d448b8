#include "common/descriptors.h"

#include <sys/resource.h>

size_t descriptors_raise_limit(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    bool raised = setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0;
    return raised ? files.rlim_max : files.rlim_cur;
}
