#include "client/lib/session.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/error.h"
#include "common/packet.h"
#include "common/pages.h"
#include "protocol/channel.h"

static bool becomes_readable(int fd, nanos deadline, int stop_fd)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {stop_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), clock_poll_timeout(deadline)));
    return fds[0].revents;
}

static bool dial_beside(int fd, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    return (size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s" WIRE_SHARE_SUFFIX,
                            path) < sizeof address.sun_path &&
           connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

/* An ipc path may be a link, and the worker's other socket is beside the real one. */
static bool dial(int fd, const struct contact *contact)
{
    char real[PATH_MAX];
    const char *path = contact->path, *name = contact->welcome.socket_name;
    if (path && (dial_beside(fd, path) || (realpath(path, real) && dial_beside(fd, real))))
        return true;
    struct sockaddr_un address;
    socklen_t length =
        packet_abstract_address(&address, name, strnlen(name, sizeof contact->welcome.socket_name));
    return *name && connect(fd, (struct sockaddr *)&address, length) == 0;
}

/* Anyone may take an abstract name once its worker has gone. And on ipc, the process that answered
 * the hello may have been a balancer. */
static bool is_the_worker(int fd, const struct contact *contact)
{
    struct ucred peer = packet_peer(fd);
    return peer.uid == contact->worker.uid && (!contact->path || peer.pid == contact->worker.pid);
}

static gpusum_status read_answer(int fd, struct wire_frame answer, int *lent, gpusum_error *err)
{
    char packet[WIRE_REPLY_SIZE + sizeof err->message];
    ssize_t size =
        lent ? packet_receive(fd, packet, sizeof packet, lent) : recv(fd, packet, sizeof packet, 0);
    if (size <= 0)
        return FAIL(err, GPUSUM_TIMEOUT, "the worker hung up");
    struct wire_reply reply;
    if (wire_decode_reply(&reply, (struct wire_frame){packet, MIN(size, WIRE_REPLY_SIZE)}, err))
        return GPUSUM_PROTOCOL;
    const char *body = packet + WIRE_REPLY_SIZE;
    size -= WIRE_REPLY_SIZE;
    if (reply.status)
        return FAIL(err, reply.status, "%.*s", (int)size, body);
    if ((size_t)size != answer.size)
        return FAIL(err, GPUSUM_PROTOCOL, "the answer has %zd bytes, not %zu", size, answer.size);
    if (size)
        memcpy(answer.data, body, answer.size);
    return GPUSUM_OK;
}

static gpusum_status ask(int fd, const struct contact *contact, struct session_request request,
                         nanos deadline, int stop_fd, gpusum_error *err)
{
    if (!dial(fd, contact))
        return FAIL(err, GPUSUM_DENIED, "cannot connect: %m");
    if (!is_the_worker(fd, contact))
        return FAIL(err, GPUSUM_DENIED, "another process answers");
    unsigned char packet[WIRE_REQUEST_SIZE + WIRE_TOKEN_SIZE + sizeof *request.loan];
    size_t size = WIRE_REQUEST_SIZE + WIRE_TOKEN_SIZE;
    wire_encode_request(
        packet, &(struct wire_request){.operation = request.operation, .client = request.client});
    memcpy(packet + WIRE_REQUEST_SIZE, &contact->welcome.pass, WIRE_TOKEN_SIZE);
    if (request.loan) {
        memcpy(packet + size, request.loan, sizeof *request.loan);
        size += sizeof *request.loan;
    }
    if (!packet_send(fd, packet, size, request.memfd))
        return FAIL(err, GPUSUM_TIMEOUT, "%m");
    if (!becomes_readable(fd, deadline, stop_fd))
        return FAIL(err, GPUSUM_TIMEOUT, "no answer within the timeout");
    return read_answer(fd, request.answer, request.lent, err);
}

gpusum_status session_open(int *opened, const struct contact *contact,
                           struct session_request request, nanos deadline, int stop_fd,
                           gpusum_error *err)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return FAIL(err, GPUSUM_SYSTEM, "cannot make a socket: %m");
    gpusum_status status = ask(fd, contact, request, deadline, stop_fd, err);
    if (!status && opened) {
        *opened = fd;
    } else {
        session_end(fd, 0, -1);
        close(fd);
    }
    return status;
}

bool session_end(int socket, nanos deadline, int stop_fd)
{
    /* Unlike close(), this also ends the copy that a forked child may have. */
    shutdown(socket, SHUT_WR);
    while (becomes_readable(socket, deadline, stop_fd))
        if (!channel_drain(socket))
            return true;
    return false;
}

gpusum_status session_memory(size_t size, int *memfd, void **data, gpusum_error *err)
{
    struct rlimit largest_file; /* past it, ftruncate would end the process */
    if (getrlimit(RLIMIT_FSIZE, &largest_file) == 0 && size > largest_file.rlim_cur)
        return FAIL(err, GPUSUM_SYSTEM,
                    "%zu bytes of shared memory are over the limit on a file's size", size);
    int fd = memfd_create("gpusum", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) ||
        !(*data = pages_map(fd, size))) {
        error_set(err, GPUSUM_SYSTEM, "cannot make %zu bytes of shared memory: %m", size);
        close_if_open(fd);
        return GPUSUM_SYSTEM;
    }
    *memfd = fd;
    return GPUSUM_OK;
}
