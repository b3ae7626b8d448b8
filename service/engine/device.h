/* What adds pieces: a GPU or the CPU, behind one interface. */
#ifndef SERVICE_ENGINE_DEVICE_H
#define SERVICE_ENGINE_DEVICE_H

#include <stdio.h>

#include "service/engine/counters.h"
#include "service/engine/pipeline_config.h"
#include "service/engine/task.h"
#include "service/engine/timeline.h"

/* Lasts as long as the worker, and does not change after devices_choose. */
struct device {
    const struct device_ops *ops;
    int gpu; /* CUDA's number for it, or -1 for the CPU */
    bool listed;
    size_t memory; /* in bytes; 0 for the CPU */
    char description[256];
    size_t staging_limit; /* its share of the bytes that GPUs may pin for staging */
    struct device_counters *counters;
    struct timeline *timeline; /* or NULL */
};

/* A device set up for one pipeline_config; a reload makes a new one. Each kind extends it. */
struct device_setup {
    const struct device *device;
    unsigned threads;
    unsigned width;     /* how many pieces it works on at once; its other threads' pieces wait */
    size_t least_piece; /* in bytes of operands and result: less is not worth another thread */
};

struct store;
struct store_site;

struct device_ops {
    /* Makes every allocation that `run` will need. May block. */
    gpusum_status (*open)(struct device_setup **setup, const struct device *device,
                          const struct pipeline_config *config, unsigned threads,
                          gpusum_error *err);
    /* May block. */
    void (*close)(struct device_setup *setup);
    /* The most elements of `task` that a piece may have. Never blocks. */
    uint64_t (*capacity)(const struct device_setup *setup, const struct task *task);
    /* Sums a piece, and blocks until nothing uses its arrays. Thread numbers 0 to threads - 1 call
     * it at once. A failure is final, and leaves the arrays in use. */
    gpusum_status (*run)(struct device_setup *setup, unsigned thread, struct piece *piece,
                         gpusum_error *err);
    /* Opens the device's memory for totals. A reload does not touch that. */
    gpusum_status (*open_store)(struct store **store, const struct store_site *site,
                                gpusum_error *err);
};

extern const struct device_ops cpu_ops, gpu_ops;

static inline bool device_is_gpu(const struct device *device)
{
    return device->gpu >= 0;
}

/* What cpu_ops.run does, for a caller with no setup. */
void cpu_run_piece(struct piece *piece);

/* The GPUs in use and then, listed or not, the CPU. */
struct devices {
    struct device items[MAX_DEVICES];
    unsigned gpus;
    char note[2000]; /* which GPUs "auto" skipped or why it took the CPU; or empty */
};

/* Adds the GPUs that one name in the `devices` setting stands for, and sets nothing up on them.
 * `devices` starts zeroed. A named GPU that cannot be used is an error; "auto" skips such a one. */
gpusum_status devices_find(struct devices *devices, const char *name, gpusum_error *err);

/* Which devices to use, and what they report to. */
struct device_choice {
    char *const *names; /* the `devices` setting */
    size_t count;
    size_t staging_limit; /* bytes that all GPUs together may pin for staging */
    struct engine_counters *counters;
    struct timeline *timeline; /* or NULL */
};

/* Finds the devices, and names them in the counters. "auto" also skips a GPU on which `config`
 * cannot be set up. */
gpusum_status devices_choose(struct devices *devices, const struct device_choice *choice,
                             const struct pipeline_config *config, gpusum_error *err);

/* How many threads each GPU gets. */
unsigned devices_gpu_threads(const struct pipeline_config *config);

static inline const struct device *devices_cpu(const struct devices *devices)
{
    return &devices->items[devices->gpus];
}

/* Prints the facts of every device on this host. */
gpusum_status devices_list(FILE *file, gpusum_error *err);

#endif
