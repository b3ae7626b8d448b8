/* Asking gpusum_options.interrupted, on a caller's thread. Each thread keeps its own time to ask,
 * so a call that is made of many short jobs asks as often as one that is a long job. */
#ifndef CLIENT_INTERRUPTION_H
#define CLIENT_INTERRUPTION_H

#include "client/lib/settings.h"

/* When this thread is to ask next. NEVER if there is nobody to ask. */
nanos interruption_due(const struct settings *settings);

/* Asks, if that is due. After a yes it stays due. The answerer may call the library, so the thread
 * must hold no lock and no lane. */
bool interruption_wanted(const struct settings *settings);

#endif
