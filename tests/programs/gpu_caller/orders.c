/* The scene "orders" takes one order from each line of its input, and answers with a line that has
 * the status and the message. Its three large arrays are in the places of its first argument. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "tests/programs/gpu_caller/arrays.h"
#include "tests/programs/gpu_caller/scenes.h"

static struct {
    struct array arrays[3];
    unsigned rank, size;
    int32_t factor; /* another for each order, so that an old result cannot pass */
    gpusum_total *total;
    gpusum_group *group;
    gpusum_job job; /* the sum of the first two arrays, into the third */
} state;

enum { PUSHED = -3 };

static void fill_operands(void)
{
    fill(&state.arrays[0], state.factor);
    fill(&state.arrays[1], 1);
}

static void order_sum(gpusum_error *err)
{
    fill_operands();
    if (!gpusum_sum(client, &state.job, err))
        expect_values(&state.arrays[2], state.factor + 1);
}

static void order_submit(gpusum_error *err)
{
    fill_operands();
    gpusum_submit(client, &state.job, 1, err);
}

static void order_alloc(gpusum_error *err)
{
    gpusum_alloc_gpu(client, device, LARGE * sizeof(int32_t), &(void *){nullptr}, err);
}

static void order_free(gpusum_error *err)
{
    gpusum_free(client, state.arrays[2].data, err);
}

static void order_close(gpusum_error *)
{
    gpusum_close(client);
    client = nullptr;
}

static void order_create(gpusum_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "total-%d-%d", getpid(), state.factor);
    gpusum_total_create(client, name, &state.total, err);
}

static void order_push(gpusum_error *err)
{
    fill(&state.arrays[0], PUSHED);
    gpusum_tensor tensor = {nullptr, GPUSUM_I32, .rank = 1, &(uint64_t){LARGE},
                            .data = state.arrays[0].data};
    gpusum_total_push(state.total,
                      &(gpusum_push){.tensors = &tensor, .tensor_count = 1, .gpu = &gpu}, err);
}

/* The test has its turn between the pull and the read. The message is the number of pushes. */
static void order_pull(gpusum_error *err)
{
    gpusum_snapshot *snapshot;
    if (gpusum_total_pull(state.total, &(gpusum_pull){.deferred = true}, &snapshot, err))
        return;
    fill(&state.arrays[2], 0);
    await_line("pulled");
    if (!gpusum_snapshot_read_gpu(snapshot, 0, state.arrays[2].data, snapshot->size, &gpu, err)) {
        expect_values(&state.arrays[2], PUSHED * (int32_t)snapshot->pushes);
        snprintf(err->message, sizeof err->message, "%d", (int)snapshot->pushes);
    }
    gpusum_snapshot_free(snapshot);
}

static void order_join(gpusum_error *err)
{
    gpusum_group_leave(state.group);
    gpusum_group_join(client, "group", state.rank, state.size, &state.group, err);
    state.factor = 0; /* the same on every rank */
}

static void order_all_reduce(gpusum_error *err)
{
    const struct array *array = state.arrays;
    fill(array, state.factor << state.rank);
    gpusum_job job = {
        .type = GPUSUM_I32, .count = LARGE, .out = array->data, .a = array->data, .gpu = &gpu};
    if (!gpusum_all_reduce(state.group, &job, err))
        expect_values(array, state.factor * ((1 << state.size) - 1));
}

/* The child is refused the parent's client, and lives until the input ends. */
static void order_fork(gpusum_error *)
{
    if (fork())
        return;
    EXPECT(GPUSUM_INVALID, gpusum_sum, client, &state.job);
    EXPECT(GPUSUM_INVALID, gpusum_alloc_gpu, client, device, 1, &(void *){nullptr});
    EXPECT(GPUSUM_INVALID, gpusum_free, client, state.arrays[0].data);
    gpusum_close(client);
    poll(&(struct pollfd){STDIN_FILENO, .events = 0}, 1, -1);
    _exit(0);
}

/* For a group, the places are followed by the rank and the size. */
void orders(char **arguments)
{
    static const struct {
        const char *line;
        void (*obey)(gpusum_error *err);
    } known[] = {
        {"sum\n", order_sum},     {"submit\n", order_submit},
        {"alloc\n", order_alloc}, {"free\n", order_free},
        {"close\n", order_close}, {"create\n", order_create},
        {"push\n", order_push},   {"pull\n", order_pull},
        {"join\n", order_join},   {"all-reduce\n", order_all_reduce},
        {"fork\n", order_fork},
    };
    for (size_t i = 0; i < COUNT_OF(state.arrays); i++)
        state.arrays[i] = new_array(arguments[0][i], LARGE);
    state.job = doubling(&state.arrays[0], &state.arrays[2]);
    state.job.b = state.arrays[1].data;
    if (arguments[1]) {
        state.rank = strtoul(arguments[1], nullptr, 10);
        state.size = strtoul(arguments[2], nullptr, 10);
    }
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        size_t order = 0;
        while (order < COUNT_OF(known) && strcmp(line, known[order].line) != 0)
            order++;
        CHECK(order < COUNT_OF(known), "no such order: %s", line);
        gpusum_error err = {0};
        state.factor++;
        known[order].obey(&err);
        interrupted = false;
        printf("%s %s\n", gpusum_status_name(err.status), err.message);
        fflush(stdout);
    }
}
