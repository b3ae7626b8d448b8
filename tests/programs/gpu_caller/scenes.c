#include "tests/programs/gpu_caller/scenes.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "tests/programs/gpu_caller/arrays.h"

void await_line(const char *saying)
{
    puts(saying);
    fflush(stdout);
    CHECK(getchar() == '\n', "the test has gone");
}

/* The last of `places` is the result's. */
static void sum_in(const char *places, size_t count, bool submitted)
{
    struct array arrays[8] = {0};
    const void *operands[8];
    size_t last = strlen(places) - 1;
    for (size_t i = 0; i <= last; i++) {
        arrays[i] = new_array(places[i], count);
        fill(&arrays[i], 1 << i);
        operands[i] = arrays[i].data;
    }
    gpusum_job job = {.type = GPUSUM_I32,
                      .count = count,
                      .out = arrays[last].data,
                      .operands = operands,
                      .operand_count = last,
                      .gpu = &gpu};
    if (submitted) {
        gpusum_completion done;
        OK(gpusum_submit, client, &job, 1);
        OK(gpusum_wait, client, &done, 1, &(size_t){0}, -1);
        CHECK(!done.error.status, "%s", done.error.message);
    } else {
        OK(gpusum_sum, client, &job);
    }
    expect_values(&arrays[last], (1 << last) - 1);
    job.out = arrays[0].data;
    OK(gpusum_sum, client, &job);
    expect_values(&arrays[0], (1 << last) - 1);
    for (size_t i = 0; i <= last; i++)
        free_array(&arrays[i]);
}

void sums(char **places)
{
    for (; *places; places++) {
        sum_in(*places, SMALL, false);
        sum_in(*places, SMALL, true);
        sum_in(*places, LARGE, false);
    }
}

/* Pushes a tensor in each of two places twice, and pulls them into a third. */
static void total_in(const char *places, size_t tensor_count, size_t count)
{
    gpusum_total *total;
    char name[32];
    snprintf(name, sizeof name, "total-%u", thread_number);
    OK(gpusum_total_create, client, name, &total);
    struct array arrays[] = {new_array(places[0], count), new_array(places[1], SMALL)};
    gpusum_tensor tensors[2];
    uint64_t shapes[2];
    for (size_t i = 0; i < 2; i++) {
        fill(&arrays[i], 3);
        shapes[i] = arrays[i].count;
        tensors[i] = (gpusum_tensor){tensor_count == 1 ? nullptr : &"ab"[i], GPUSUM_I32, .rank = 1,
                                     &shapes[i], .data = arrays[i].data};
    }
    gpusum_push push = {.tensors = tensors, .tensor_count = tensor_count, .gpu = &gpu};
    OK(gpusum_total_push, total, &push);
    OK(gpusum_total_push, total, &push);

    gpusum_snapshot *snapshot;
    OK(gpusum_total_pull, total, &(gpusum_pull){.deferred = true}, &snapshot);
    for (size_t i = 0; i < tensor_count; i++) {
        const gpusum_tensor *tensor = &snapshot->tensors[i];
        struct array out = new_array(places[2], arrays[i].count);
        fill(&out, -1);
        OK(gpusum_snapshot_read_gpu, snapshot, tensor->offset, out.data, tensor->bytes, &gpu);
        expect_values(&out, 6);
        free_array(&out);
    }
    gpusum_snapshot_free(snapshot);
    gpusum_total_close(total);
    OK(gpusum_total_drop, client, name);
    free_array(&arrays[0]);
    free_array(&arrays[1]);
}

void totals(char **places)
{
    for (; *places; places++) {
        for (size_t tensors = 1; tensors <= 2; tensors++) {
            total_in(*places, tensors, SMALL);
            total_in(*places, tensors, LARGE);
        }
    }
}

/* The arguments are every rank's place, and this one's rank. With any third, the large array is
 * reduced again once the test has had its turn. */
void all_reduce(char **arguments)
{
    unsigned size = strlen(arguments[0]), rank = strtoul(arguments[1], nullptr, 10);
    gpusum_group *group;
    OK(gpusum_group_join, client, arguments[0], rank, size, &group);
    for (size_t count = SMALL; count <= LARGE; count += LARGE - SMALL) {
        struct array array = new_array(arguments[0][rank], count);
        fill(&array, 1 << rank);
        gpusum_job job = {
            .type = GPUSUM_I32, .count = count, .out = array.data, .a = array.data, .gpu = &gpu};
        OK(gpusum_all_reduce, group, &job);
        expect_values(&array, (1 << size) - 1);
        if (count == LARGE && arguments[2]) {
            await_line("summed");
            OK(gpusum_all_reduce, group, &job);
            expect_values(&array, ((1 << size) - 1) * (int32_t)size);
        }
        free_array(&array);
    }
}

/* For a worker whose limits.gpu_memory is 16 MiB. */
void rules(char **)
{
    for (int round = 0; round < 2; round++) {
        struct array block = new_array(GPU_BLOCK, LARGE);
        expect_values(&block, 0);
        fill(&block, 5);
        EXPECT(GPUSUM_LIMIT, gpusum_alloc_gpu, client, 0, 8 * MIB, &(void *){nullptr});

        gpusum_job job = doubling(&block, &block);
        job.count++;
        EXPECT(GPUSUM_INVALID, gpusum_sum, client, &job);
        job.count--;
        job.gpu = nullptr;
        EXPECT(GPUSUM_INVALID, gpusum_sum, client, &job);

        fill(&block, INT32_MAX / 1021);
        job.gpu = &gpu;
        gpusum_error err;
        CHECK(gpusum_sum(client, &job, &err) == GPUSUM_RANGE && err.element == 510, "%s",
              err.message);
        free_array(&block);
    }
    EXPECT(GPUSUM_SYSTEM, gpusum_alloc_gpu, client, 99, 1, &(void *){nullptr});
    sum_in("ggg", LARGE, false); /* with no room for a scratch block */
}

/* Sums in a GPU block and in a scratch block, before and after the test has had its turn. */
void twice(char **)
{
    struct array block = new_array(GPU_BLOCK, LARGE), own = new_array(GPU, LARGE);
    fill(&block, 1);
    gpusum_job there = doubling(&block, &own), back = doubling(&own, &block);
    OK(gpusum_sum, client, &there);
    await_line("summed");
    OK(gpusum_sum, client, &back);
    OK(gpusum_sum, client, &there);
    expect_values(&own, 8);
    free_array(&block);
    free_array(&own);
}

/* Until it is killed. */
void for_ever(char **places)
{
    struct array from = new_array(places[0][0], LARGE), to = new_array(places[0][0], LARGE);
    fill(&from, 1);
    gpusum_job job = doubling(&from, &to);
    for (;;)
        OK(gpusum_sum, client, &job);
}

static atomic_bool stopping;

struct thread {
    pthread_t id;
    unsigned number;
    const char *places;
    bool has_totals;
};

/* The sizes differ, so scratch blocks are replaced as well as passed from thread to thread. */
static void *run_thread(void *arg)
{
    const struct thread *thread = arg;
    thread_number = thread->number;
    enter_gpu();
    unsigned round = 0;
    do {
        size_t count = LARGE / 2 + (thread->number + round++) % 3 * (LARGE / 4);
        /* Only one thread submits, since a wait gives the completion of any thread's job. */
        sum_in(thread->places, count, thread->number == 1 && round % 2);
        if (thread->has_totals)
            total_in(thread->places, 1 + round % 2, count);
    } while (!stopping);
    DRIVER(cuStreamDestroy, gpu.stream);
    return nullptr;
}

/* The arguments are "sums" or "totals", and the places of each thread. The threads share the client
 * until the test has had its turn. */
void threads(char **arguments)
{
    struct thread all[8];
    unsigned count = 0;
    for (; arguments[count + 1]; count++) {
        all[count] = (struct thread){
            .number = count + 1, arguments[count + 1], strcmp(arguments[0], "totals") == 0};
        CHECK(!pthread_create(&all[count].id, nullptr, run_thread, &all[count]), "no thread");
    }
    await_line("started");
    stopping = true;
    while (count--)
        pthread_join(all[count].id, nullptr);
}
