/* Frames are the terms of a sum of arrays: with --stack the slices along a file's first axis, and
 * otherwise whole files. */
#ifndef CLIENT_CLI_ADD_FRAMES_H
#define CLIENT_CLI_ADD_FRAMES_H

#include "client/cli/add/plan.h"

/* For --stack: counts the operand's frames, and makes its contents describe one of them. */
gpusum_status frames_split(const struct operand *operand, struct contents *contents,
                           uint64_t *count, gpusum_error *err);

/* Whether the operand's frames alternate element by element, as they do in Fortran order. */
bool frames_are_interleaved(const struct plan *plan, unsigned operand);

/* The same scalars of some frames of one operand. */
struct frame_range {
    unsigned operand;
    uint64_t first_frame, first_scalar;
    size_t frames, scalars;
};

/* Puts each frame's scalars `stride` bytes after those of the one before. */
gpusum_status frames_read(const struct plan *plan, struct frame_range range, unsigned char *to,
                          size_t stride, gpusum_error *err);

#endif
