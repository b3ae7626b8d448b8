#include "common/sockets.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

struct socket_counts socket_counts(int fd)
{
    struct tcp_info info = {0};
    bool is_tcp = getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0;
    return (struct socket_counts){
        .is_tcp = is_tcp,
        .bytes_received = info.tcpi_bytes_received,
        .bytes_acknowledged = info.tcpi_bytes_acked,
        .awaits_acknowledgement = info.tcpi_unacked > 0,
        .since_received = info.tcpi_last_data_recv * MILLISECOND,
    };
}

static size_t queued(int fd, unsigned long request)
{
    int bytes = 0;
    ioctl(fd, request, &bytes);
    return (size_t)bytes;
}

size_t socket_unread(int fd)
{
    return queued(fd, SIOCINQ);
}

size_t socket_unsent(int fd)
{
    return queued(fd, SIOCOUTQ);
}

uint64_t socket_cookie(int fd)
{
    int type = 0;
    uint64_t cookie = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
        type == SOCK_STREAM)
        getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static uint16_t port_of(const union address *address)
{
    sa_family_t family = address->any.sa_family;
    return ntohs(family == AF_INET    ? address->v4.sin_port
                 : family == AF_INET6 ? address->v6.sin6_port
                                      : 0);
}

static union address peer_of(int fd)
{
    union address address = {.v6 = {0}};
    getpeername(fd, &address.any, &(socklen_t){sizeof address});
    return address;
}

uint16_t socket_own_port(int fd)
{
    union address address = {.v6 = {0}};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    return port_of(&address);
}

uint16_t socket_peer_port(int fd)
{
    union address address = peer_of(fd);
    return port_of(&address);
}

bool socket_peer_is_local(int fd)
{
    union address address = peer_of(fd);
    return socket_address_is_local(&address.any);
}

bool socket_address_is_local(const struct sockaddr *address)
{
    const struct in_addr *v4 = &((const struct sockaddr_in *)address)->sin_addr;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
    switch (address->sa_family) {
    case AF_INET:
        return ntohl(v4->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    case AF_INET6:
        return IN6_IS_ADDR_LOOPBACK(v6) ||
               (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
    default:
        return address->sa_family == AF_UNIX;
    }
}

/* With a linger of zero the close sends a reset. Otherwise stale bytes would go on filling a slow
 * link, and a peer that is waiting for room would wait a minute more. */
void socket_cut(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    shutdown(fd, SHUT_RDWR);
}
