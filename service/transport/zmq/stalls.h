/* Drops the connections of clients that do not read their replies. The zmq thread calls this. */
#ifndef SERVICE_TRANSPORT_ZMQ_STALLS_H
#define SERVICE_TRANSPORT_ZMQ_STALLS_H

#include "service/transport/zmq/connections.h"
#include "service/transport/zmq/peers.h"

struct stall_rules {
    nanos patience;       /* limits.stall */
    bool others_wait;     /* for the memory that unread replies hold, so patience is short */
    bool short_of_memory; /* the worker is over its ceiling */
};

void stalls_tick(struct peers *peers, struct connections *connections, struct stall_rules rules,
                 nanos elapsed);

#endif
