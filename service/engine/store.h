/* A device's memory for totals, and the passes over it. One thread at a time uses a store, and
 * every function blocks. GPUSUM_DEVICE is final: the queue has then been failed too. */
#ifndef SERVICE_ENGINE_STORE_H
#define SERVICE_ENGINE_STORE_H

#include "service/engine/engine.h"

struct store_site {
    struct engine *engine;
    const struct device *device;
    nanos patience; /* a GPU that takes longer over one call has failed */
};

/* Each kind extends it. */
struct store {
    const struct store_ops *ops;
    struct store_site site;
};

struct store_ops {
    enum array_memory memory;
    void (*close)(struct store *store);

    /* GPUSUM_LIMIT if the device has no room. The bytes may be anything. */
    gpusum_status (*allocate)(struct store *store, size_t size, char **data, gpusum_error *err);
    void (*release)(struct store *store, char *data, size_t size);

    /* From and to ordinary memory. Clients' arrays go by tasks instead, which overlap. */
    gpusum_status (*put)(struct store *store, char *to, const void *from, size_t size,
                         gpusum_error *err);
    gpusum_status (*get)(struct store *store, void *to, const char *from, size_t size,
                         gpusum_error *err);

    /* Sets `*first_bad` as cpu_pass does. */
    gpusum_status (*run)(struct store *store, const struct pass *pass, uint64_t *first_bad,
                         gpusum_error *err);
};

gpusum_status cpu_store_open(struct store **store, const struct store_site *site,
                             gpusum_error *err);
gpusum_status gpu_store_open(struct store **store, const struct store_site *site,
                             gpusum_error *err);

#endif
