/* The worker's counters in Prometheus's text format. */
#ifndef SERVICE_METRICS_TEXT_H
#define SERVICE_METRICS_TEXT_H

#include <stdio.h>

#include "service/stats.h"

void metrics_print(const struct stats *stats, FILE *file);

#endif
