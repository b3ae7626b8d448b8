#include "service/config/memory_budget.h"

#include "common/cgroup.h"
#include "common/util.h"

constexpr size_t USUAL_OVERHEAD = 2 * GIB;
constexpr size_t MOST_SLACK = 256 * MIB;

/* The overhead is all that is not for clients. Half of it is for staging and slack. */
struct memory_budget memory_budget(void)
{
    size_t limit = cgroup_limits().memory;
    size_t overhead = MIN(limit / 2, MAX(USUAL_OVERHEAD, limit / 10));
    size_t slack = MIN(overhead / 4, MOST_SLACK);
    return (struct memory_budget){
        .clients = limit - overhead,
        .staging = overhead / 2 - slack,
        .slack = slack,
    };
}
