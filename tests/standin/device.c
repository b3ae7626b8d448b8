/* The driver, its GPUs, and what every call goes through. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/standin/standin.h"

struct standin standin = {.lock = PTHREAD_MUTEX_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};

static thread_local int current_device;
static thread_local cudaError_t last_error;

static int gpus, driver_version = CUDART_VERSION;
static cudaError_t driver_error;

long standin_setting(const char *name, long unset)
{
    const char *text = getenv(name);
    if (!text)
        return unset;
    char *end;
    long value = strtol(text, &end, 10);
    REQUIRE(&(struct call){.name = name}, end > text && !*end && value >= 0,
            "\"%s\" is not a count", text);
    return value;
}

bool standin_gpu_is(int device, const char *fault)
{
    char name[32];
    snprintf(name, sizeof name, "STANDIN_GPU_%d", device);
    const char *text = getenv(name);
    return text && strcmp(text, fault) == 0;
}

static void load_driver(void)
{
    gpus = (int)standin_setting("STANDIN_GPUS", 1);
    const char *driver = getenv("STANDIN_DRIVER");
    if (!driver) {
        driver_error = gpus ? cudaSuccess : cudaErrorNoDevice;
    } else if (strcmp(driver, "broken") == 0) {
        driver_error = cudaErrorSystemDriverMismatch;
    } else {
        bool old = strcmp(driver, "old") == 0;
        REQUIRE(&(struct call){.name = "STANDIN_DRIVER"}, old || strcmp(driver, "none") == 0,
                "\"%s\" is not none, old or broken", driver);
        driver_error = cudaErrorInsufficientDriver;
        driver_version = old ? 12040 : 0;
    }
}

/* A failed GPU touches no more memory, so a call reports it only once the streams are empty. */
static cudaError_t lasting_error(void)
{
    while (standin.failed && standin.pending)
        pthread_cond_wait(&standin.progress, &standin.lock);
    return standin.failed ? cudaErrorIllegalAddress : driver_error;
}

struct call call_begin(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    pthread_mutex_lock(&standin.lock);
    return (struct call){name, current_device, lasting_error()};
}

void call_wait(struct call *call)
{
    pthread_cond_wait(&standin.progress, &standin.lock);
    call->error = lasting_error();
}

cudaError_t call_end(const struct call *call)
{
    pthread_mutex_unlock(&standin.lock);
    if (call->error && call->error != cudaErrorNotReady)
        last_error = call->error;
    return call->error;
}

void misuse(const struct call *call, const char *format, ...)
{
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in CUDA misused: %s: %s\n", call->name, cause);
    abort();
}

void require_current(const struct call *call, const char *what, int device)
{
    REQUIRE(call, device == call->device, "%s belongs to GPU %d, but GPU %d is current", what,
            device, call->device);
}

/* Begins and ends a call that needs no more than the driver and a GPU of that number. */
static cudaError_t find_device(const char *name, int device)
{
    struct call call = call_begin(name);
    call.error = driver_error;
    if (!call.error && (device < 0 || device >= gpus))
        call.error = cudaErrorInvalidDevice;
    return call_end(&call);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    struct call call = call_begin(__func__);
    call.error = cudaSuccess;
    *version = driver_version;
    return call_end(&call);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = find_device(__func__, 0);
    if (!error)
        *count = gpus;
    return error;
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t error = find_device(__func__, device);
    if (!error && (standin_gpu_is(device, "prohibited") || standin_gpu_is(device, "taken")))
        error = last_error = cudaErrorDevicesUnavailable;
    if (!error)
        current_device = device;
    return error;
}

cudaError_t cudaDeviceReset(void)
{
    struct call call = call_begin(__func__);
    REQUIRE(&call, !memory_in_use(call.device), "GPU %d still has memory in use", call.device);
    return call_end(&call);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    cudaError_t error = find_device(__func__, device);
    if (!error)
        *properties = (struct cudaDeviceProp){
            .name = "Stand-in GPU",
            .totalGlobalMem = GPU_MEMORY,
            .multiProcessorCount = 4,
            .warpSize = 32,
            .maxThreadsPerBlock = 1024,
            .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
            .asyncEngineCount = 2,
            .major = standin_gpu_is(device, "old") ? 7 : 9,
        };
    return error;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    cudaError_t error = find_device(__func__, device);
    if (!error && attribute == cudaDevAttrClockRate)
        *value = 1500000; /* kHz */
    if (!error && attribute == cudaDevAttrComputeMode)
        *value = standin_gpu_is(device, "prohibited") ? cudaComputeModeProhibited
                                                      : cudaComputeModeDefault;
    return error;
}

cudaError_t cudaGetLastError(void)
{
    struct call call = call_begin(__func__);
    cudaError_t lasting = call_end(&call), last = last_error;
    last_error = cudaSuccess;
    return lasting ? lasting : last;
}

const char *cudaGetErrorName(cudaError_t error)
{
#define X(name, number, text) error == (name) ? #name:
    return STANDIN_ERRORS(X) "unknown";
#undef X
}

const char *cudaGetErrorString(cudaError_t error)
{
#define X(name, number, text) error == (name) ? (text):
    return STANDIN_ERRORS(X) "unknown";
#undef X
}
