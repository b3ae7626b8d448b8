/* The input is a run of pushes to one total. Each is a u16 size, a layout of that size, an f64
 * weight, and the push's bytes. A push that is refused must leave the sums as they were. */
#include <string.h>

#include "service/totals/fold.h"
#include "tests/fuzz/totals.h"

struct input {
    const uint8_t *at, *end;
};

/* Past the end of the input there are zeros. */
static void *take(void *to, size_t size, struct input *input)
{
    size_t some = MIN(size, (size_t)(input->end - input->at));
    memset(mempcpy(to, input->at, some), 0, size - some);
    input->at += some;
    return to;
}

static void fold_or_refuse(struct total *total, const struct staged *push)
{
    size_t size = total->state.pushes ? total->sum_count * sizeof(uint64_t) : 0;
    void *before = malloc(size + 1);
    REQUIRE(before);
    memcpy(before, total->sums->data, size);
    gpusum_error err = {0};
    if (fold_push(total, push, &err))
        REQUIRE(err.message[0] && memcmp(before, total->sums->data, size) == 0);
    free(before);
}

static void push_one(struct total *total, struct input *input)
{
    static char encoded[UINT16_MAX];
    struct buffers *buffers = &total->commons->buffers;
    struct staged push = {0};
    gpusum_error err;
    uint16_t size;
    take(&size, sizeof size, input);
    take(encoded, size, input);
    take(&push.weight, sizeof push.weight, input);
    if (!layout_decode(&push.layout, encoded, size, &err) && !fold_read_metadata(&push, &err) &&
        (total_is_arranged(total) || !total_arrange(total, &push.layout, 0, &err)) &&
        !staged_match(&push, total, &err) &&
        !buffers_take(buffers, total->sums->store, push.layout.bytes, false, &push.buffer, &err)) {
        take(push.buffer->data, push.layout.bytes, input);
        fold_or_refuse(total, &push);
    }
    staged_free(&push, buffers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct total *total = total_new(fuzz_commons(), "total", 1);
    REQUIRE(total);
    for (struct input input = {data, data + size}; input.at < input.end;)
        push_one(total, &input);
    pull_and_free(total, size % 2);
    return 0;
}
