#ifndef SERVICE_OBSERVE_INFO_H
#define SERVICE_OBSERVE_INFO_H

#include "service/config/config.h"
#include "service/engine/engine.h"
#include "service/observe/stats.h"

/* The answer to an info request, as JSON text from malloc; or NULL. It takes over `totals`, the
 * list of them. Any thread may call it. */
char *info_text(const struct config *config, struct engine *engine, const struct stats *stats,
                json_t *totals, const char *transport);

#endif
