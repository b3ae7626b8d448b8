/* A lane keeps one connection to one endpoint supplied with chunks.
 *
 * Lanes take what they have room for, and that is all the load balancing and failover there is.
 *
 * Its `state` says how far the connection has come. Whoever drives the lane moves it:
 *
 *   DOWN     -> GREETING  there is work, and its pause is over: it connects and sends a hello
 *   GREETING -> READY     the worker has answered. If it offers shared memory, the lane moves there
 *   READY    -> DOUBTED   another lane has given up on a silent worker, which may be this one's; or
 *                         it is time to ask again for shared memory that was refused
 *   DOUBTED  -> GREETING  its chunks have been answered: it sends a hello again
 *   any      -> LEAVING   the worker turns work away, or does not answer when a block is attached
 *   LEAVING  -> DOWN      its chunks have been answered
 *   any      -> DOWN      the connection ends or stays silent; its chunks go back to the scheduler
 *
 * Its `duty` says who drives it. The scheduler moves that, under its lock:
 *
 *   RESTING  -> CALLED    there is work for it, and its thread is woken
 *   CALLED   -> WORKING   its thread has come, and will come back by itself
 *   WORKING <-> HUNGRY    it found less than it has room for; then it may be CALLED again
 *   WORKING  -> RESTING   it waits for nothing, and there is nothing for it to do; also from HUNGRY
 *   RESTING  -> BORROWED  a small blocking call drives it, which saves two wake-ups
 *   BORROWED -> RESTING   that call is done with it; or CALLED, if it leaves chunks in flight */
#ifndef CLIENT_SCHEDULE_LANE_H
#define CLIENT_SCHEDULE_LANE_H

#include "client/lib/schedule/silence.h"
#include "client/lib/transport/transport.h"
#include "common/spin.h"

enum lane_state { LANE_DOWN, LANE_GREETING, LANE_READY, LANE_DOUBTED, LANE_LEAVING };
enum lane_duty { RESTING, CALLED, WORKING, HUNGRY, BORROWED };

struct lane {
    /* These do not change. */
    struct scheduler *scheduler;
    unsigned endpoint, place; /* among the lanes to that endpoint */
    int wake_fd;              /* an eventfd that its thread polls */
    pthread_t thread;

    /* Under the scheduler's lock. */
    _Atomic enum lane_duty duty;
    bool ready; /* to take chunks, when it last came to the scheduler */
    bool moved; /* to shared memory, when its worker last answered a hello */

    /* Whoever drives it owns the rest. */
    enum lane_state state;
    struct route route;
    struct connection *connection; /* NULL while it is down */
    struct link chunks;            /* in flight, oldest first */
    size_t chunk_count, load;
    uint64_t last_id;
    struct silence silence;
    unsigned silences_known; /* the client's count when the worker last answered a hello */
    nanos greeted_at, move_at;
    nanos hang_up_at; /* for the chunks of a withdrawn job; 0 until it has seen one in flight */
    struct spinner news_spinner, call_spinner;
    nanos pause, resume_at;
    unsigned jitter; /* the state of rand_r */
};

/* The thread ends once the scheduler is `closing` and `stop_fd` is readable. */
gpusum_status lane_start(struct lane *lane, struct blocks *blocks, int stop_fd, gpusum_error *err);

/* Waits for the thread, and hands the lane's chunks back to the scheduler. */
void lane_join(struct lane *lane);

/* Drives a borrowed lane for one job, for as long as all goes well and it is not time to ask about
 * an interruption. Then it hands the lane back. */
void lane_drive(struct lane *lane, struct job *job);

#endif
