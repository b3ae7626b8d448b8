#include "client/cli/add/probe.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "common/util.h"

/* A refusal on loopback is immediate. Silence comes from a listener whose queue is full. */
static const struct timeval longest_wait = {.tv_usec = 100000};

bool probe_finds_no_listener(const struct endpoint *endpoint)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)strtol(endpoint->port, nullptr, 10)),
        .sin_addr.s_addr = inet_addr(endpoint->host),
    };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool failed =
        fd >= 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &longest_wait, sizeof longest_wait) == 0 &&
        connect(fd, (const struct sockaddr *)&address, sizeof address) != 0;
    /* The last two mean that loopback is down, as in a sandbox with no network. */
    bool absent =
        failed && (errno == ECONNREFUSED || errno == ENETUNREACH || errno == EADDRNOTAVAIL);
    close_if_open(fd);
    return absent;
}
