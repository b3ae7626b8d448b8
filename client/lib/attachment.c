#include "client/lib/attachment.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/packet.h"

#define RETRY_AFTER (20 * MILLISECOND)

enum wait { READABLE, LATE, STOPPED };

static enum wait wait_for(int fd, nanos deadline, int stop_fd)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {stop_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline)));
    return fds[0].revents ? READABLE : fds[1].revents ? STOPPED : LATE;
}

/* One question on a new connection: an info, or with a memfd a ping. */
struct exchange {
    int memfd;
    struct wire_frame answer; /* where the body goes, and the size that it must have */
};

static gpusum_status read_answer(int connection, struct wire_frame answer, gpusum_error *err)
{
    char packet[WIRE_REPLY_SIZE + sizeof err->message];
    ssize_t size = recv(connection, packet, sizeof packet, 0);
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
    if ((size_t)size != answer.size)
        return FAIL(err, GPUSUM_PROTOCOL, "the answer has %zd bytes, not %zu", size, answer.size);
    memcpy(answer.data, body, answer.size);
    return GPUSUM_OK;
}

/* GPUSUM_TIMEOUT means that it is worth another try. */
static gpusum_status try_asking(struct attachment *attachment, const char *path,
                                struct exchange exchange, nanos deadline, int stop_fd,
                                gpusum_error *err)
{
    unsigned char header[WIRE_REQUEST_SIZE];
    wire_encode_request(
        header, &(struct wire_request){.operation = exchange.memfd < 0 ? WIRE_INFO : WIRE_PING});
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s" WIRE_SHARE_SUFFIX, path);
    int fd = attachment->connection =
        socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "%m");
    if (connect(fd, (struct sockaddr *)&address, sizeof address) ||
        !packet_send(fd, header, sizeof header, exchange.memfd))
        return FAIL(err, errno == EACCES ? GPUSUM_DENIED : GPUSUM_TIMEOUT, "%m");
    if (wait_for(fd, deadline, stop_fd) != READABLE)
        return FAIL(err, GPUSUM_TIMEOUT, "no answer within the timeout");
    return read_answer(fd, exchange.answer, err);
}

static gpusum_status ask(struct attachment *attachment, const struct endpoint *endpoint,
                         struct exchange exchange, nanos deadline, int stop_fd, gpusum_error *err)
{
    gpusum_status status;
    while ((status = try_asking(attachment, endpoint->path, exchange, deadline, stop_fd, err))) {
        attachment_close(attachment, 0, stop_fd);
        nanos again = clock_now() + RETRY_AFTER;
        if (status != GPUSUM_TIMEOUT || again >= deadline ||
            wait_for(-1, again, stop_fd) == STOPPED)
            return FAIL(err, status, "cannot share a block with %s: %s", endpoint->name,
                        err->message);
    }
    return GPUSUM_OK;
}

gpusum_status attachment_room(const struct endpoint *endpoint, nanos deadline, uint64_t *room,
                              gpusum_error *err)
{
    struct attachment asking;
    struct exchange exchange = {-1, {room, sizeof *room}};
    gpusum_status status = ask(&asking, endpoint, exchange, deadline, -1, err);
    attachment_close(&asking, 0, -1);
    return status;
}

gpusum_status attachment_open(struct attachment *attachment, const struct endpoint *endpoint,
                              int memfd, nanos deadline, int stop_fd, gpusum_error *err)
{
    struct exchange exchange = {memfd, {&attachment->token, sizeof attachment->token}};
    return ask(attachment, endpoint, exchange, deadline, stop_fd, err);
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
