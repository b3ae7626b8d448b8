/* The limits that a container or a systemd unit puts on this process, through control groups. */
#ifndef COMMON_CGROUP_H
#define COMMON_CGROUP_H

#include <stddef.h>

/* Each is the lowest on the process's group and those above it, or SIZE_MAX if there is none. */
struct cgroup_limits {
    size_t memory; /* bytes */
    size_t cores;  /* the CPU quota, rounded up */
};

/* As they were at the first call. Any thread may call it. */
struct cgroup_limits cgroup_limits(void);

/* Reads them afresh, from the proc/ and sys/ in the folder `root`. */
struct cgroup_limits cgroup_read_limits(const char *root);

#endif
