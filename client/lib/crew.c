#include "client/lib/crew.h"

#include <sys/eventfd.h>

void crew_assign(struct crew *crew, struct seat *seat, enum duty duty, bool connected)
{
    crew->called -= seat->duty == CALLED && seat->connected;
    seat->duty = duty;
    seat->connected = connected;
    crew->called += duty == CALLED && connected;
}

static size_t call_some(struct crew *crew, enum duty duty, bool connected, size_t wanted,
                        struct bells *bells)
{
    for (unsigned i = 0; wanted && i < crew->count; i++) {
        struct seat *seat = &crew->seats[i];
        if (seat->duty == duty && seat->connected == connected) {
            crew_assign(crew, seat, CALLED, connected);
            bells->fds[bells->count++] = seat->bell;
            wanted--;
        }
    }
    return wanted;
}

void crew_call(struct crew *crew, size_t wanted, struct bells *bells)
{
    wanted = wanted > crew->called ? wanted - crew->called : 0;
    wanted = call_some(crew, RESTING, true, wanted, bells);
    size_t unmet = wanted;
    call_some(crew, HUNGRY, true, wanted, bells);
    /* Any endpoint may be down, so each gets a try. */
    call_some(crew, RESTING, false, unmet * crew->endpoints, bells);
}

struct seat *crew_lend(struct crew *crew)
{
    for (unsigned i = 0; i < crew->count; i++) {
        struct seat *seat = &crew->seats[i];
        if (seat->duty == RESTING && seat->connected) {
            crew_assign(crew, seat, BORROWED, true);
            return seat;
        }
    }
    return NULL;
}

void bells_ring(const struct bells *bells)
{
    for (unsigned i = 0; i < bells->count; i++)
        eventfd_write(bells->fds[i], 1);
}
