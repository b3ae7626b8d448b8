/* A worker touches no GPU memory but its own. So a blocking call copies large GPU arrays to a
 * scratch block that the worker has lent, runs its job there, and copies the result back. None of
 * that crosses the link. With no such block, the lanes copy the arrays through the host instead. */
#ifndef CLIENT_SCRATCH_H
#define CLIENT_SCRATCH_H

#include "client/lib/job.h"

typedef gpusum_status job_runner(void *context, struct job *job, gpusum_error *err);

/* Moves the arrays of a job that has not started, if that is worth it, and has `run` run the job.
 * Then it frees the job, copies any result back, and gives the outcome. */
gpusum_status scratch_run(struct blocks *blocks, struct job *job, job_runner *run, void *context,
                          gpusum_error *err);

#endif
