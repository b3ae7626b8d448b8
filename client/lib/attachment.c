#include "client/lib/attachment.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"

#define RETRY_AFTER (20 * MILLISECOND)

enum wait { READABLE, LATE, STOPPED };

static enum wait wait_for(int fd, nanos deadline, int stop_fd)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {stop_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline)));
    return fds[0].revents ? READABLE : fds[1].revents ? STOPPED : LATE;
}

static bool send_memfd(int connection, int memfd)
{
    unsigned char header[WIRE_REQUEST_SIZE];
    wire_encode_request(header, &(struct wire_request){.operation = WIRE_PING});
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof memfd)] = {0};
    struct msghdr packet = {
        .msg_iov = &(struct iovec){header, sizeof header},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    rights->cmsg_len = CMSG_LEN(sizeof memfd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &memfd, sizeof memfd);
    return sendmsg(connection, &packet, MSG_NOSIGNAL) > 0;
}

static gpusum_status read_token(struct attachment *attachment, gpusum_error *err)
{
    char packet[WIRE_REPLY_SIZE + sizeof err->message];
    ssize_t size = recv(attachment->connection, packet, sizeof packet, 0);
    if (size <= 0)
        return FAIL(err, GPUSUM_TIMEOUT, "the worker hung up");
    struct wire_reply reply;
    if (wire_decode_reply(&reply, (struct wire_frame){packet, MIN(size, WIRE_REPLY_SIZE)}, err))
        return GPUSUM_PROTOCOL;
    const char *body = packet + WIRE_REPLY_SIZE;
    size -= WIRE_REPLY_SIZE;
    if (reply.status)
        return FAIL(err, reply.status == GPUSUM_LIMIT ? GPUSUM_LIMIT : GPUSUM_PROTOCOL, "%.*s",
                    (int)size, body);
    if (size != sizeof attachment->token ||
        !wire_token_set(memcpy(&attachment->token, body, sizeof attachment->token)))
        return FAIL(err, GPUSUM_PROTOCOL, "the worker's answer holds no token");
    return GPUSUM_OK;
}

/* GPUSUM_TIMEOUT means that it is worth another try. */
static gpusum_status try_attaching(struct attachment *attachment, const char *path, int memfd,
                                   nanos deadline, int stop_fd, gpusum_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s" WIRE_SHARE_SUFFIX, path);
    int fd = attachment->connection =
        socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "%m");
    if (connect(fd, (struct sockaddr *)&address, sizeof address) || !send_memfd(fd, memfd))
        return FAIL(err, errno == EACCES ? GPUSUM_DENIED : GPUSUM_TIMEOUT, "%m");
    if (wait_for(fd, deadline, stop_fd) != READABLE)
        return FAIL(err, GPUSUM_TIMEOUT, "no answer within the timeout");
    return read_token(attachment, err);
}

gpusum_status attachment_open(struct attachment *attachment, const struct endpoint *endpoint,
                              int memfd, nanos deadline, int stop_fd, gpusum_error *err)
{
    gpusum_status status;
    while ((status = try_attaching(attachment, endpoint->path, memfd, deadline, stop_fd, err))) {
        attachment_close(attachment, 0, stop_fd);
        nanos again = clock_now() + RETRY_AFTER;
        if (status != GPUSUM_TIMEOUT || again >= deadline ||
            wait_for(-1, again, stop_fd) == STOPPED)
            return FAIL(err, status, "cannot share a block with %s: %s", endpoint->name,
                        err->message);
    }
    return GPUSUM_OK;
}

bool attachment_close(struct attachment *attachment, nanos deadline, int stop_fd)
{
    int fd = attachment->connection;
    if (fd < 0)
        return true;
    /* Unlike close(), this also ends the copy that a forked child may have. */
    shutdown(fd, SHUT_WR);
    bool confirmed = wait_for(fd, deadline, stop_fd) == READABLE;
    close(fd);
    attachment->connection = -1;
    return confirmed;
}
