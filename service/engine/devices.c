/* Finds the devices of this host, and chooses among them. */
#include "service/engine/device.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "kernels/cpu.h"
#include "service/engine/gpu.h"

static void describe_cpu(char *text, size_t size)
{
    unsigned cores = host_cores();
    snprintf(text, size, "%u core%s, %s", cores, cores == 1 ? "" : "s", cpu_sum_isa());
}

[[gnu::format(printf, 2, 3)]] static void add_note(struct devices *devices, const char *format, ...)
{
    size_t used = strlen(devices->note);
    if (used)
        snprintf(devices->note + used, sizeof devices->note - used, "; ");
    used = strlen(devices->note);
    va_list args;
    va_start(args, format);
    vsnprintf(devices->note + used, sizeof devices->note - used, format, args);
    va_end(args);
}

static void note_skipped(struct devices *devices, int gpu, const gpusum_error *why)
{
    add_note(devices, "skipping cuda:%d (%s)", gpu, why->message);
}

static void note_if_no_gpu_is_left(struct devices *devices)
{
    if (!devices->gpus)
        add_note(devices, "no GPU is left, so the CPU adds");
}

static gpusum_status add_gpu(struct devices *devices, int gpu, gpusum_error *err)
{
    if (devices->gpus == MAX_DEVICES - 1)
        return FAIL(err, GPUSUM_LIMIT, "a worker drives at most %d GPUs", MAX_DEVICES - 1);
    struct device device = {.ops = &gpu_ops, .gpu = gpu, .listed = true};
    if (gpu_describe(gpu, device.description, sizeof device.description, &device.memory, err) ||
        gpu_check(gpu, err))
        return GPUSUM_DEVICE;
    devices->items[devices->gpus++] = device;
    return GPUSUM_OK;
}

static gpusum_status add_every_gpu(struct devices *devices, gpusum_error *err)
{
    struct gpu_census census;
    if (gpu_count(&census, err))
        return GPUSUM_DEVICE;
    if (!census.count) {
        add_note(devices, "no GPU, so the CPU adds: %s", census.why_none);
        return GPUSUM_OK;
    }
    gpusum_error why;
    for (int gpu = 0; gpu < census.count; gpu++)
        if (add_gpu(devices, gpu, &why))
            note_skipped(devices, gpu, &why);
    note_if_no_gpu_is_left(devices);
    return GPUSUM_OK;
}

static gpusum_status add_named_gpu(struct devices *devices, const char *name, gpusum_error *err)
{
    struct gpu_census census;
    if (gpu_count(&census, err))
        return GPUSUM_DEVICE;
    if (!census.count)
        return FAIL(err, GPUSUM_DEVICE, "%s", census.why_none);
    long gpu = strtol(name + strlen("cuda:"), nullptr, 10);
    if (gpu >= census.count)
        return FAIL(err, GPUSUM_DEVICE, "the last GPU of this host is cuda:%d", census.count - 1);
    return add_gpu(devices, (int)gpu, err);
}

gpusum_status devices_find(struct devices *devices, const char *name, gpusum_error *err)
{
    if (strcmp(name, "cpu") == 0)
        return GPUSUM_OK;
    if (strcmp(name, "auto") == 0)
        return add_every_gpu(devices, err);
    if (add_named_gpu(devices, name, err))
        return FAIL(err, GPUSUM_DEVICE, "cannot use %s: %s", name, err->message);
    return GPUSUM_OK;
}

unsigned devices_gpu_threads(const struct pipeline_config *config)
{
    unsigned wanted =
        config->staging_threads ? config->staging_threads : clamp(host_cores() / 2, 4, 8);
    /* A thread sleeps while its piece is on a stream, so a stream needs one to be of use. */
    return MAX(wanted, config->streams);
}

/* Only setting a GPU up shows whether another process holds it, and whether it has the memory. */
static gpusum_status try_gpu(struct device device, const struct pipeline_config *config,
                             gpusum_error *err)
{
    struct device_setup *setup;
    device.counters = &(struct device_counters){0};
    if (device.ops->open(&setup, &device, config, devices_gpu_threads(config), err)) {
        gpu_release(device.gpu);
        return GPUSUM_DEVICE;
    }
    device.ops->close(setup);
    return GPUSUM_OK;
}

static void skip_gpus_that_fail(struct devices *devices, const struct pipeline_config *config)
{
    unsigned kept = 0;
    gpusum_error why;
    for (unsigned i = 0; i < devices->gpus; i++) {
        if (try_gpu(devices->items[i], config, &why))
            note_skipped(devices, devices->items[i].gpu, &why);
        else
            devices->items[kept++] = devices->items[i];
    }
    devices->gpus = kept;
    note_if_no_gpu_is_left(devices);
}

gpusum_status devices_choose(struct devices *devices, const struct device_choice *choice,
                             const struct pipeline_config *config, gpusum_error *err)
{
    *devices = (struct devices){0};
    struct device cpu = {.ops = &cpu_ops, .gpu = -1};
    for (size_t i = 0; i < choice->count; i++) {
        if (devices_find(devices, choice->names[i], err))
            return GPUSUM_DEVICE;
        cpu.listed |= strcmp(choice->names[i], "cpu") == 0;
    }
    for (unsigned i = 0; i < devices->gpus; i++)
        devices->items[i].staging_limit = choice->staging_limit / devices->gpus;
    if (devices->gpus && strcmp(choice->names[0], "auto") == 0)
        skip_gpus_that_fail(devices, config);
    cpu.listed |= devices->gpus == 0;
    describe_cpu(cpu.description, sizeof cpu.description);
    devices->items[devices->gpus] = cpu;

    choice->counters->device_count = devices->gpus + 1;
    for (unsigned i = 0; i < choice->counters->device_count; i++) {
        struct device *device = &devices->items[i];
        device->timeline = choice->timeline;
        device->counters = &choice->counters->devices[i];
        if (device_is_gpu(device))
            snprintf(device->counters->name, sizeof device->counters->name, "cuda:%d", device->gpu);
        else
            snprintf(device->counters->name, sizeof device->counters->name, "cpu");
    }
    return GPUSUM_OK;
}

gpusum_status devices_list(FILE *file, gpusum_error *err)
{
    struct gpu_census census;
    gpusum_status status = gpu_count(&census, err);
    if (!status && !census.count)
        fprintf(file, "no GPU: %s\n", census.why_none);
    for (int gpu = 0; !status && gpu < census.count; gpu++)
        status = gpu_print_facts(gpu, file, err);

    char cpu[64];
    describe_cpu(cpu, sizeof cpu);
    fprintf(file, "cpu: %s\n", cpu);
    return status;
}
