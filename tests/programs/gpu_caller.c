/* A caller whose arrays are on a GPU, of the real driver or of its stand-in:
 *
 *   gpu_caller ENDPOINT SCENE [ARGUMENT...] [-g GPU] [-t TIMEOUT] [-i]
 *
 * With -i, SIGUSR1 interrupts the call that is under way.
 * It checks every result, and at the end prints the worker's info. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/gpu_driver.h"
#include "common/util.h"
#include "tests/programs/check.h"

#define DRIVER(name, ...) CHECK(!gpu_driver.name(__VA_ARGS__), "the driver failed")
#define OK(...) EXPECT(GPUSUM_OK, __VA_ARGS__)

/* In elements of i32. A large array moves to a scratch block, and is worth a group's vote. */
enum { SMALL = 1001, LARGE = (2 << 20) + 3 };

/* Each is also a letter in the arguments. */
enum place { HOST = 'h', HOST_BLOCK = 's', GPU = 'g', GPU_BLOCK = 'b' };

struct array {
    enum place place;
    size_t count;
    int32_t *data;
    int32_t *values; /* on the host; what is being copied to `data`, or was last read from it */
};

static gpusum_client *client;
static int device;
static atomic_bool interrupted, stopping;
static _Thread_local gpusum_gpu gpu;
static _Thread_local unsigned thread_number;

static void enter_gpu(void)
{
    void *context;
    DRIVER(cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(cuCtxPushCurrent, context);
    DRIVER(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
}

static bool is_on_gpu(const struct array *array)
{
    return array->place == GPU || array->place == GPU_BLOCK;
}

static struct array new_array(enum place place, size_t count)
{
    size_t bytes = count * sizeof(int32_t);
    struct array array = {place, count, .values = malloc(bytes)};
    if (place == HOST)
        array.data = malloc(bytes);
    else if (place == HOST_BLOCK)
        OK(gpusum_alloc, client, bytes, (void **)&array.data);
    else if (place == GPU)
        DRIVER(cuMemAlloc, (char **)&array.data, bytes);
    else
        OK(gpusum_alloc_gpu, client, device, bytes, (void **)&array.data);
    CHECK(array.data && array.values, "out of memory");
    return array;
}

static void free_array(struct array *array)
{
    if (array->place == HOST)
        free(array->data);
    else if (array->place == GPU)
        DRIVER(cuMemFree, (char *)array->data);
    else
        OK(gpusum_free, client, array->data);
    free(array->values);
}

/* Each thread has its own, so that one cannot pass with the result of another. */
static int32_t pattern(size_t index)
{
    return (int32_t)((index + thread_number) % 1021) + 1;
}

/* With the pattern times `factor`. On a GPU that is only queued: the library has to wait for it. */
static void fill(const struct array *array, int32_t factor)
{
    for (size_t i = 0; i < array->count; i++)
        array->values[i] = pattern(i) * factor;
    if (is_on_gpu(array))
        DRIVER(cuMemcpyAsync, array->data, array->values, array->count * 4, gpu.stream);
    else
        memcpy(array->data, array->values, array->count * 4);
}

static void expect_values(const struct array *array, int32_t factor)
{
    DRIVER(cuMemcpyAsync, array->values, array->data, array->count * 4, gpu.stream);
    DRIVER(cuStreamSynchronize, gpu.stream);
    size_t i = 0;
    while (i < array->count && array->values[i] == pattern(i) * factor)
        i++;
    CHECK(i == array->count, "element %zu of %zu in '%c' is %d", i, array->count, array->place,
          array->values[i]);
}

static void await_line(const char *saying)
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

static void sums(char **places)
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
        tensors[i] = (gpusum_tensor){tensor_count == 1 ? NULL : &"ab"[i], GPUSUM_I32, .rank = 1,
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

static void totals(char **places)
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
static void all_reduce(char **arguments)
{
    unsigned size = strlen(arguments[0]), rank = strtoul(arguments[1], NULL, 10);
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

static gpusum_job doubling(const struct array *from, const struct array *to)
{
    return (gpusum_job){.type = GPUSUM_I32,
                        .count = from->count,
                        .out = to->data,
                        .a = from->data,
                        .b = from->data,
                        .gpu = &gpu};
}

/* For a worker whose limits.gpu_memory is 16 MiB. */
static void rules(char **arguments)
{
    (void)arguments;
    for (int round = 0; round < 2; round++) {
        struct array block = new_array(GPU_BLOCK, LARGE);
        expect_values(&block, 0);
        fill(&block, 5);
        EXPECT(GPUSUM_LIMIT, gpusum_alloc_gpu, client, 0, 8 * MIB, &(void *){NULL});

        gpusum_job job = doubling(&block, &block);
        job.count++;
        EXPECT(GPUSUM_INVALID, gpusum_sum, client, &job);
        job.count--;
        job.gpu = NULL;
        EXPECT(GPUSUM_INVALID, gpusum_sum, client, &job);

        fill(&block, INT32_MAX / 1021);
        job.gpu = &gpu;
        gpusum_error err;
        CHECK(gpusum_sum(client, &job, &err) == GPUSUM_RANGE && err.element == 510, "%s",
              err.message);
        free_array(&block);
    }
    EXPECT(GPUSUM_SYSTEM, gpusum_alloc_gpu, client, 99, 1, &(void *){NULL});
    sum_in("ggg", LARGE, false); /* with no room for a scratch block */
}

/* Sums in a GPU block and in a scratch block, before and after the test has had its turn. */
static void twice(char **arguments)
{
    (void)arguments;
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
static void for_ever(char **places)
{
    struct array from = new_array(places[0][0], LARGE), to = new_array(places[0][0], LARGE);
    fill(&from, 1);
    gpusum_job job = doubling(&from, &to);
    for (;;)
        OK(gpusum_sum, client, &job);
}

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
    return NULL;
}

/* The arguments are "sums" or "totals", and the places of each thread. The threads share the client
 * until the test has had its turn. */
static void threads(char **arguments)
{
    struct thread all[8];
    unsigned count = 0;
    for (; arguments[count + 1]; count++) {
        all[count] = (struct thread){
            .number = count + 1, arguments[count + 1], strcmp(arguments[0], "totals") == 0};
        CHECK(!pthread_create(&all[count].id, NULL, run_thread, &all[count]), "no thread");
    }
    await_line("started");
    stopping = true;
    while (count--)
        pthread_join(all[count].id, NULL);
}

/* The scene "orders" takes one order from each line of its input, and answers with a line that has
 * the status and the message. Its three large arrays are in the places of its first argument. */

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
    gpusum_alloc_gpu(client, device, LARGE * sizeof(int32_t), &(void *){NULL}, err);
}

static void order_free(gpusum_error *err)
{
    gpusum_free(client, state.arrays[2].data, err);
}

static void order_close(gpusum_error *err)
{
    (void)err;
    gpusum_close(client);
    client = NULL;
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
    gpusum_tensor tensor = {NULL, GPUSUM_I32, .rank = 1, &(uint64_t){LARGE},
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
static void order_fork(gpusum_error *err)
{
    (void)err;
    if (fork())
        return;
    EXPECT(GPUSUM_INVALID, gpusum_sum, client, &state.job);
    EXPECT(GPUSUM_INVALID, gpusum_alloc_gpu, client, device, 1, &(void *){NULL});
    EXPECT(GPUSUM_INVALID, gpusum_free, client, state.arrays[0].data);
    gpusum_close(client);
    poll(&(struct pollfd){STDIN_FILENO, .events = 0}, 1, -1);
    _exit(0);
}

/* For a group, the places are followed by the rank and the size. */
static void orders(char **arguments)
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
        state.rank = strtoul(arguments[1], NULL, 10);
        state.size = strtoul(arguments[2], NULL, 10);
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

static void interrupt(int signal)
{
    (void)signal;
    interrupted = true;
}

static bool is_interrupted(void *context)
{
    (void)context;
    return interrupted;
}

static gpusum_options read_options(int argc, char **argv)
{
    gpusum_options options = {sizeof options, .timeout = 60};
    for (int option; (option = getopt(argc, argv, "g:t:i")) != -1;) {
        CHECK(option != '?', "bad option");
        if (option == 'g')
            device = (int)strtol(optarg, NULL, 10);
        else if (option == 't')
            options.timeout = strtod(optarg, NULL);
        else
            options.interrupted = is_interrupted;
    }
    signal(SIGUSR1, interrupt);
    return options;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(char **arguments);
    } scenes[] = {{"sums", sums},       {"totals", totals}, {"all-reduce", all_reduce},
                  {"rules", rules},     {"twice", twice},   {"for-ever", for_ever},
                  {"threads", threads}, {"orders", orders}};
    gpusum_options options = read_options(argc, argv);
    argc -= optind - 1;
    argv += optind - 1;
    size_t scene = 0;
    while (argc > 2 && scene < COUNT_OF(scenes) && strcmp(argv[2], scenes[scene].name) != 0)
        scene++;
    CHECK(argc > 2 && scene < COUNT_OF(scenes), "usage: gpu_caller ENDPOINT SCENE [ARGUMENT...]");

    OK(gpusum_connect, &client, argv[1], &options);
    gpusum_error err;
    CHECK(!gpu_driver_load(&err), "%s", err.message);
    enter_gpu();
    scenes[scene].play(argv + 3);

    char *info;
    OK(gpusum_info, client, &info);
    puts(info);
    free(info);
    gpusum_close(client);
    DRIVER(cuStreamDestroy, gpu.stream);
    return 0;
}
