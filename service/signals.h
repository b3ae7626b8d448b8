/* The worker's signals. Every thread blocks them, so that they wait until one is ready for them. */
#ifndef SERVICE_SIGNALS_H
#define SERVICE_SIGNALS_H

#include "common/host.h"

/* Call it before any thread is started. `*stop_fd` becomes a signalfd for SIGTERM and SIGINT, and
 * SIGHUP is left for sigwait. */
gpusum_status signals_catch(int *stop_fd, gpusum_error *err);

/* Ends the process with success after that time, whatever it is doing. 0 calls that off. */
void signals_exit_after(nanos time);

#endif
