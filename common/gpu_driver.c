#include "common/gpu_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "common/error.h"

#ifndef GPU_DRIVER_FILE
#define GPU_DRIVER_FILE "libcuda.so.1"
#endif

struct gpu_driver gpu_driver;

static gpusum_error load_failure;

static void find_function(void *library, const char *symbol, void *function)
{
    void *found = dlsym(library, symbol);
    memcpy(function, &found, sizeof found);
    if (!found)
        error_set(&load_failure, GPUSUM_SYSTEM, "the NVIDIA driver is too old: it has no %s",
                  symbol);
}

static void load(void)
{
    gpusum_error *err = &load_failure;
    void *library = dlopen(GPU_DRIVER_FILE, RTLD_NOW);
    if (!library) {
        error_set(err, GPUSUM_SYSTEM, "cannot load the NVIDIA driver: %s", dlerror());
        return;
    }
#define X(name, suffix, parameters) find_function(library, #name #suffix, &gpu_driver.name);
    GPU_DRIVER_FUNCTIONS(X)
#undef X
    if (!err->status)
        GPU_DRIVER(cuInit, 0);
}

gpusum_status gpu_driver_load(gpusum_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_failure.status ? FAIL(err, GPUSUM_SYSTEM, "%s", load_failure.message) : GPUSUM_OK;
}

gpusum_status gpu_driver_check(int code, const char *call, gpusum_error *err)
{
    if (!code)
        return GPUSUM_OK;
    const char *name = nullptr;
    gpu_driver.cuGetErrorName(code, &name);
    return FAIL(err, GPUSUM_SYSTEM, "the NVIDIA driver failed in %s: %s (%d)", call,
                name ? name : "an unknown error", code);
}

static gpusum_status map_at(char *data, uint64_t memory, size_t size, int device, gpusum_error *err)
{
    const struct cu_access access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (GPU_DRIVER(cuMemMap, data, size, 0, memory, 0))
        return GPUSUM_SYSTEM;
    gpusum_status status = GPU_DRIVER(cuMemSetAccess, data, size, &access, 1);
    if (status)
        gpu_driver.cuMemUnmap(data, size);
    return status;
}

gpusum_status gpu_driver_map(uint64_t memory, size_t size, int device, char **data,
                             gpusum_error *err)
{
    char *reserved;
    gpusum_status status = GPU_DRIVER(cuMemAddressReserve, &reserved, size, 0, nullptr, 0);
    if (!status && (status = map_at(reserved, memory, size, device, err)))
        gpu_driver.cuMemAddressFree(reserved, size);
    if (!status)
        *data = reserved;
    gpu_driver.cuMemRelease(memory);
    return status;
}

void gpu_driver_unmap(char *data, size_t size)
{
    gpu_driver.cuMemUnmap(data, size);
    gpu_driver.cuMemAddressFree(data, size);
}
