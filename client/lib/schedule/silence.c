#include "client/lib/schedule/silence.h"

constexpr nanos LEAST_GREETING_PATIENCE = 500 * MILLISECOND;

/* A frozen worker's kernel still takes a probe, so that few bytes mean nothing. */
enum { MORE_THAN_A_PROBE = 512 };

nanos silence_next_sample(const struct silence *silence, const struct settings *settings)
{
    return MAX(silence->since, silence->sampled_at) + settings->timeout / 32;
}

bool silence_sample(struct silence *silence, uint64_t bytes, bool greeting, nanos now)
{
    bool comparable = silence->sampled_at >= silence->since;
    bool alive = comparable && bytes >= silence->bytes + (greeting ? 1 : MORE_THAN_A_PROBE);
    silence->bytes = bytes;
    silence->sampled_at = now;
    if (alive)
        silence_break(silence, now);
    return alive;
}

/* A greeting that is given up loses no work, so it gets little time at first. */
nanos silence_patience(const struct silence *silence, const struct settings *settings,
                       bool greeting)
{
    nanos timeout = settings->timeout;
    if (!greeting)
        return timeout / 3;
    nanos growing = timeout / 20 * (2 + MIN(silence->unanswered_greetings, 8));
    return MAX(growing, MIN(LEAST_GREETING_PATIENCE, timeout));
}

/* With other endpoints, a worker that is merely very slow is best given up too. */
bool silence_wants_probe(struct silence *silence, const struct settings *settings, nanos now)
{
    bool wanted = !silence->probed && settings->endpoints.count == 1 &&
                  now - silence->since >= settings->timeout / 8;
    silence->probed |= wanted;
    return wanted;
}
