#include "service/observe/metrics.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <microhttpd.h>

#include "common/error.h"
#include "service/config/address.h"
#include "service/observe/metrics_text.h"

enum { MAX_CONNECTIONS = 64, IDLE_SECONDS = 5 };

/* The thread that started the server owns this; the server's own thread only reads `stats`. */
struct metrics {
    struct MHD_Daemon *daemon;
    const struct stats *stats;
};

/* Writes the body of the answer, and returns its HTTP status. */
static unsigned print_page(const struct stats *stats, const char *method, const char *url,
                           FILE *body)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("only GET and HEAD are allowed\n", body);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(url, "/metrics") == 0) {
        metrics_print(stats, body);
        return MHD_HTTP_OK;
    }
    if (strcmp(url, "/healthz") == 0) {
        fputs("alive\n", body);
        return MHD_HTTP_OK;
    }
    if (strcmp(url, "/readyz") == 0) {
        enum worker_state state = stats->state;
        fputs(state == WORKER_READY ? "ready\n" : "not ready\n", body);
        return state == WORKER_READY ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    fputs("the pages are /metrics, /healthz and /readyz\n", body);
    return MHD_HTTP_NOT_FOUND;
}

/* Answers as soon as the header is in, so a request's body is never read. */
static enum MHD_Result answer(void *self, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *, const char *, size_t *, void **)
{
    const struct metrics *metrics = self;
    char *text = nullptr;
    size_t size = 0;
    FILE *body = open_memstream(&text, &size);
    if (!body)
        return MHD_NO;
    unsigned code = print_page(metrics->stats, method, url, body);
    struct MHD_Response *response =
        fclose(body) ? nullptr : MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_COPY);
    free(text);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* libmicrohttpd could bind the socket, but would not say why that failed. */
static gpusum_status open_listener(int *fd, const char *text, gpusum_error *err)
{
    struct address address;
    gpusum_status status = address_of_host(&address, text, err);
    if (status)
        return status;
    *fd = address_bind(&address, true);
    return *fd < 0 ? FAIL(err, GPUSUM_SYSTEM, "cannot serve metrics on %s: %m", text) : GPUSUM_OK;
}

static struct MHD_Daemon *start_daemon(struct metrics *metrics, int fd)
{
    return MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr, answer,
                            metrics, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
                            MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
                            MHD_OPTION_END);
}

gpusum_status metrics_start(struct metrics **metrics, const char *listen, const struct stats *stats,
                            gpusum_error *err)
{
    int fd;
    gpusum_status status = open_listener(&fd, listen, err);
    if (status)
        return status;
    struct metrics *self = malloc(sizeof *self);
    if (self) {
        self->stats = stats;
        self->daemon = start_daemon(self, fd);
    }
    if (!self || !self->daemon) {
        free(self);
        close(fd);
        return FAIL(err, GPUSUM_SYSTEM, "cannot start the metrics server on %s", listen);
    }
    *metrics = self;
    return GPUSUM_OK;
}

void metrics_stop(struct metrics *metrics)
{
    if (!metrics)
        return;
    MHD_stop_daemon(metrics->daemon);
    free(metrics);
}
