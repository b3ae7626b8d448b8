#include "service/port_owner.h"

#include <glob.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/textfile.h"
#include "common/util.h"

/* The kernel writes an address as one or four 32-bit words in hex, a colon, and the port in hex. */
static struct address parse_address(const char *text)
{
    enum { WORD_DIGITS = 8 };
    size_t digits = strcspn(text, ":");
    uint32_t words[4] = {0};
    for (size_t i = 0; i < MIN(digits / WORD_DIGITS, COUNT_OF(words)); i++) {
        char word[WORD_DIGITS + 1] = "";
        memcpy(word, text + i * WORD_DIGITS, WORD_DIGITS);
        words[i] = (uint32_t)strtoul(word, nullptr, 16);
    }
    in_port_t port = htons((uint16_t)strtoul(text + digits + 1, nullptr, 16));

    struct address address = {0};
    if (digits == WORD_DIGITS) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {words[0]}};
        memcpy(&address.storage, &v4, address.length = sizeof v4);
    } else {
        struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = port};
        memcpy(&v6.sin6_addr, words, sizeof words);
        memcpy(&address.storage, &v6, address.length = sizeof v6);
    }
    return address;
}

/* The inode of a socket in `table` that listens on `address`, or 0. */
static unsigned long find_socket(const char *table, const struct address *address)
{
    FILE *file = fopen(table, "re");
    if (!file)
        return 0;
    unsigned long found = 0;
    char line[256], local[48], state[8], inode[24];
    while (!found && fgets(line, sizeof line, file)) {
        if (sscanf(line, "%*s %47s %*s %7s %*s %*s %*s %*s %*s %23s", local, state, inode) != 3 ||
            strtol(state, nullptr, 16) != TCP_LISTEN)
            continue;
        struct address bound = parse_address(local);
        if (addresses_overlap(&bound, address))
            found = strtoul(inode, nullptr, 10);
    }
    fclose(file);
    return found;
}

/* A process that has the socket open, or 0. */
static pid_t find_process(unsigned long inode)
{
    glob_t descriptors;
    if (glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, nullptr, &descriptors))
        return 0;
    char wanted[32];
    snprintf(wanted, sizeof wanted, "socket:[%lu]", inode);
    pid_t pid = 0;
    for (char **path = descriptors.gl_pathv; !pid && *path; path++) {
        char target[sizeof wanted] = "";
        if (readlink(*path, target, sizeof target - 1) > 0 && strcmp(target, wanted) == 0)
            pid = (pid_t)strtol(*path + strlen("/proc/"), nullptr, 10);
    }
    globfree(&descriptors);
    return pid;
}

bool port_owner_find(struct port_owner *owner, const struct address *address)
{
    unsigned long inode = find_socket("/proc/net/tcp", address);
    if (!inode)
        inode = find_socket("/proc/net/tcp6", address);
    if (!inode || !(owner->pid = find_process(inode)))
        return false;

    char path[32], *name;
    snprintf(path, sizeof path, "/proc/%d/comm", owner->pid);
    if (textfile_read(path, sizeof owner->name, &name, nullptr))
        return false;
    snprintf(owner->name, sizeof owner->name, "%.*s", (int)strcspn(name, "\n"), name);
    free(name);
    return true;
}
