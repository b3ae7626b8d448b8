#include "service/operations/clients.h"

#include <search.h>
#include <stdlib.h>

#include "common/compare.h"

/* Longer than the library's longest pause after "busy". */
constexpr nanos CLAIM_LASTS = 250 * MILLISECOND;

void clients_init(struct clients *clients, struct gauge *memory)
{
    *clients = (struct clients){memory, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static struct client *add_client(struct clients *clients, uint64_t number)
{
    struct client *client = malloc(sizeof *client);
    if (!client)
        return nullptr;
    *client = (struct client){.number = number, .memory = clients->memory};
    if (number && !tsearch(client, &clients->by_number, compare_u64)) {
        free(client);
        return nullptr;
    }
    task_list_init(&client->tasks);
    clients->count++;
    return client;
}

struct client *clients_join(struct clients *clients, uint64_t number)
{
    pthread_mutex_lock(&clients->lock);
    struct client **found = tfind(&number, &clients->by_number, compare_u64);
    struct client *client = found ? *found : add_client(clients, number);
    if (client)
        client->connections++;
    pthread_mutex_unlock(&clients->lock);
    return client;
}

bool clients_have(struct clients *clients, uint64_t number)
{
    pthread_mutex_lock(&clients->lock);
    bool found = tfind(&number, &clients->by_number, compare_u64);
    pthread_mutex_unlock(&clients->lock);
    return found;
}

void clients_leave(struct clients *clients, struct client *client)
{
    pthread_mutex_lock(&clients->lock);
    if (--client->connections == 0) {
        if (clients->claimant == client)
            clients->claimant = nullptr;
        tdelete(client, &clients->by_number, compare_u64);
        clients->count--;
        free(client);
    }
    pthread_mutex_unlock(&clients->lock);
}

/* Equal shares of half the limit, since libzmq takes over twice their size to hold small frames. */
size_t clients_allowance(const struct clients *clients, size_t connections)
{
    size_t count = clients->count;
    return clients->memory->limit / 2 / MAX(MIN(count, connections), 1);
}

/* A client may hold as much as it leaves free: of 900 MiB, one alone may hold 450, and two may hold
 * 300 each. That bounds the clients that have no allowance. One that holds nothing may take
 * whatever is free. */
static bool try_to_admit(struct clients *clients, struct client *client, size_t cost)
{
    struct gauge *memory = client->memory;
    size_t room = memory->limit - memory->used, held = client->held;
    if (clients->claimant && clients->claimant != client)
        room = minus_or_zero(room, clients->claim);
    if (cost > room || (held && held + cost > room - cost)) {
        clients->starved |= !held;
        if (!held && !clients->claimant) {
            clients->claimant = client;
            clients->claim = cost;
            clients->claim_left = CLAIM_LASTS;
        }
        return false;
    }
    if (clients->claimant == client)
        clients->claimant = nullptr;
    client->held += cost;
    memory->used += cost;
    return true;
}

bool clients_admit(struct clients *clients, struct client *client, size_t cost)
{
    pthread_mutex_lock(&clients->lock);
    bool admitted = try_to_admit(clients, client, cost);
    pthread_mutex_unlock(&clients->lock);
    return admitted;
}

void client_refund(struct client *client, size_t cost)
{
    client->held -= cost;
    client->memory->used -= cost;
}

bool clients_tick(struct clients *clients, nanos elapsed)
{
    pthread_mutex_lock(&clients->lock);
    if (clients->claimant && (clients->claim_left -= elapsed) <= 0)
        clients->claimant = nullptr;
    bool starved = clients->starved;
    clients->starved = false;
    pthread_mutex_unlock(&clients->lock);
    return starved;
}
