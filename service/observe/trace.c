#include "service/observe/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/util.h"
#include "service/observe/log.h"

enum { MAX_EVENTS = 100000, TRACKS_OF_A_KIND = 1000 };

struct trace {
    struct timeline timeline;
    nanos origin;
    pthread_mutex_t lock;
    FILE *file;
    unsigned events;
};

static struct trace *trace_of(struct timeline *timeline)
{
    return CONTAINER_OF(timeline, struct trace, timeline);
}

[[gnu::format(printf, 3, 4)]] static void add_event(struct timeline *timeline, struct track track,
                                                    const char *format, ...)
{
    struct trace *trace = trace_of(timeline);
    pthread_mutex_lock(&trace->lock);
    if (timeline->wanted && trace->events < MAX_EVENTS) {
        fprintf(trace->file, "%s\n{\"pid\":%d,\"tid\":%u,", trace->events++ ? "," : "", track.gpu,
                1 + track.kind * TRACKS_OF_A_KIND + track.index);
        va_list args;
        va_start(args, format);
        vfprintf(trace->file, format, args);
        va_end(args);
        fputc('}', trace->file);
    }
    bool full = trace->events == MAX_EVENTS;
    pthread_mutex_unlock(&trace->lock);
    if (full)
        trace_finish(timeline);
}

static void add_track(struct timeline *timeline, struct track track)
{
    static const char *const names[] = {
        [TRACK_STREAM] = "stream", [TRACK_STAGING] = "staging", [TRACK_TOTALS] = "totals"};
    if (track.kind == TRACK_STREAM && track.index == 0)
        add_event(timeline, track,
                  "\"ph\":\"M\",\"name\":\"process_name\",\"args\":{\"name\":\"cuda:%d\"}",
                  track.gpu);
    add_event(timeline, track,
              "\"ph\":\"M\",\"name\":\"thread_name\",\"args\":{\"name\":\"%s %u\"}",
              names[track.kind], track.index);
}

static void add_span(struct timeline *timeline, struct track track, const char *name, nanos start,
                     nanos end)
{
    add_event(timeline, track, "\"ph\":\"X\",\"name\":\"%s\",\"ts\":%.3f,\"dur\":%.3f", name,
              (double)(start - trace_of(timeline)->origin) / MICROSECOND,
              (double)(end - start) / MICROSECOND);
}

gpusum_status trace_open(struct timeline **timeline, const char *path, gpusum_error *err)
{
    struct trace *trace = calloc(1, sizeof *trace);
    if (!trace || !(trace->file = fopen(path, "we"))) {
        free(trace);
        return FAIL(err, GPUSUM_SYSTEM, "cannot write the trace %s: %m", path);
    }
    trace->timeline = (struct timeline){true, add_track, add_span};
    pthread_mutex_init(&trace->lock, nullptr);
    trace->origin = clock_now();
    fputc('[', trace->file);
    *timeline = &trace->timeline;
    return GPUSUM_OK;
}

void trace_finish(struct timeline *timeline)
{
    if (!timeline)
        return;
    struct trace *trace = trace_of(timeline);
    pthread_mutex_lock(&trace->lock);
    if (atomic_exchange(&timeline->wanted, false)) {
        fputs("\n]\n", trace->file);
        if (ferror(trace->file) | fclose(trace->file))
            log_error("the trace is incomplete: %m");
        else
            log_info("the trace is complete, with %u events", trace->events);
    }
    pthread_mutex_unlock(&trace->lock);
}

void trace_close(struct timeline *timeline)
{
    if (!timeline)
        return;
    trace_finish(timeline);
    pthread_mutex_destroy(&trace_of(timeline)->lock);
    free(trace_of(timeline));
}
