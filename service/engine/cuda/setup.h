/* A GPU as a device: setup.c allocates all this, and run.c sends pieces through it.
 *
 * A slot is a stream with its device buffers. Each of the GPU's threads has pinned staging buffers.
 * It copies a piece into them, holds a slot just long enough to enqueue H2D, kernel and D2H, sleeps
 * until they are done, and copies the result out. Stream order keeps a slot's pieces apart, so
 * several can wait on it and the link never waits for the host. Pieces on different slots overlap.
 *
 * Threads and slots are counted apart because one thread cannot copy as fast as the sockets
 * deliver, while two streams already fill the link. */
#ifndef SERVICE_ENGINE_CUDA_SETUP_H
#define SERVICE_ENGINE_CUDA_SETUP_H

#include "kernels/cuda.h"
#include "service/engine/cuda/check.h"
#include "service/engine/device.h"

/* Operands start at multiples of this in a buffer. */
enum { OPERAND_ALIGNMENT = 128 };

#define TABLE_ROOM (GPUSUM_MAX_OPERANDS * sizeof(struct cuda_operand))

struct slot {
    pthread_mutex_t enqueuing;
    atomic_uint pieces;
    cudaStream_t stream;
    char *in, *out; /* device memory */
    struct cuda_operand *table;
    /* What `table` will hold by the end of the stream. Most pieces can use their predecessor's. */
    char last_table[TABLE_ROOM];
};

/* The points that a piece passes on its stream. Without a timeline only the last is recorded. */
enum mark { MARK_START, MARK_COPIED_IN, MARK_SUMMED, MARK_DONE, MARK_COUNT };

/* Owned by one thread. */
struct staging {
    char *in, *out; /* pinned memory */
    struct cuda_operand *table;
    int *any_bad;                  /* see struct cuda_arrays */
    unsigned long long *first_bad; /* in device memory */
    unsigned long long *fetched;   /* a pinned copy of it */
    cudaEvent_t marks[MARK_COUNT];
    /* For a thread that spins. Unlike the marks it raises no interrupt, whose handling would take a
     * core for as long as a sleep does. */
    cudaEvent_t polled;
};

/* Ties the GPU's clock to the host's, for a timeline: `event` happened at `time`. */
struct anchor {
    pthread_mutex_t lock;
    cudaEvent_t event;
    nanos time;
};

struct gpu_setup {
    struct device_setup setup;
    unsigned block_size, slot_count;
    size_t slot_in, slot_out, stage_in, stage_out; /* buffer sizes */
    atomic_uint pieces;                            /* on all the slots */
    struct slot *slots;
    struct staging *stagings;
    struct anchor anchor;
};

uint64_t gpu_capacity(const struct device_setup *setup, const struct task *task);
gpusum_status gpu_run(struct device_setup *setup, unsigned thread, struct piece *piece,
                      gpusum_error *err);

#endif
