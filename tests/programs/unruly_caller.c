/* unruly_caller HABIT ENDPOINT WORKER_PID
 *
 * Does to libgpusum what a test cannot do inside Python. main() lists the habits. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "common/util.h"
#include "tests/programs/check.h"

constexpr size_t SIZE = 16 * MIB;
enum { TIMEOUT = 2 };

static gpusum_client *client;
static pid_t worker;

/* Three arrays of SIZE bytes: ones, twos, and room for their sum. */
static gpusum_job job_in(char *arrays)
{
    memset(arrays, 1, SIZE);
    memset(arrays + SIZE, 2, SIZE);
    memset(arrays + 2 * SIZE, 0, SIZE);
    return (gpusum_job){.type = GPUSUM_U8,
                        .count = SIZE,
                        .a = arrays,
                        .b = arrays + SIZE,
                        .out = arrays + 2 * SIZE};
}

static char *map_arrays(void)
{
    char *arrays =
        mmap(nullptr, 3 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(arrays != MAP_FAILED, "%m");
    return arrays;
}

/* Unlike munmap, this keeps the addresses from reuse, so that any later access is a crash. */
static void forbid(char *arrays)
{
    CHECK(mprotect(arrays, 3 * SIZE, PROT_NONE) == 0, "%m");
}

static void check_sum(const char *arrays)
{
    const char *out = arrays + 2 * SIZE;
    CHECK(out[0] == 3 && memcmp(out, out + 1, SIZE - 1) == 0, "a wrong sum");
}

static void add_in(char *arrays)
{
    gpusum_job job = job_in(arrays);
    EXPECT(GPUSUM_OK, gpusum_sum, client, &job);
    check_sum(arrays);
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* Takes the arrays away after each way in which a job can end early, with chunks still under way.
 * The sum that follows gives those chunks time to do harm. */
static void unmap(void)
{
    char *spare = map_arrays(), *arrays = map_arrays();
    gpusum_job job = job_in(arrays);
    arrays[0] = (char)255;
    EXPECT(GPUSUM_RANGE, gpusum_sum, client, &job);
    forbid(arrays);
    add_in(spare);

    job = job_in(arrays = map_arrays());
    kill(worker, SIGSTOP);
    EXPECT(GPUSUM_TIMEOUT, gpusum_sum, client, &job);
    forbid(arrays);
    kill(worker, SIGCONT);
    add_in(spare);

    job = job_in(arrays = map_arrays());
    kill(worker, SIGSTOP);
    EXPECT(GPUSUM_OK, gpusum_submit, client, &job, 1);
    gpusum_completion completion;
    size_t count;
    EXPECT(GPUSUM_OK, gpusum_wait, client, &completion, 1, &count, 100);
    gpusum_close(client);
    client = nullptr;
    forbid(arrays);
    kill(worker, SIGCONT);
    usleep(200000);
}

static void be_the_child(gpusum_job *job, void *block)
{
    alarm(30);
    gpusum_completion completion;
    size_t count;
    char *json;
    EXPECT(GPUSUM_INVALID, gpusum_sum, client, job);
    EXPECT(GPUSUM_INVALID, gpusum_submit, client, job, 1);
    EXPECT(GPUSUM_INVALID, gpusum_wait, client, &completion, 1, &count, -1);
    EXPECT(GPUSUM_INVALID, gpusum_info, client, &json);
    EXPECT(GPUSUM_INVALID, gpusum_free, client, block);
    EXPECT(GPUSUM_INVALID, gpusum_alloc, client, 1, &block);
    gpusum_close(client);
    _exit(0);
}

/* Forks with a job in flight. The child's calls fail, and the parent is none the worse. */
static void fork_in_mid_job(void)
{
    void *block;
    EXPECT(GPUSUM_OK, gpusum_alloc, client, 3 * SIZE, &block);
    char *arrays = map_arrays();
    for (int round = 0; round < 3; round++) {
        gpusum_job job = job_in(arrays);
        EXPECT(GPUSUM_OK, gpusum_submit, client, &job, 1);
        pid_t child = fork();
        if (child == 0)
            be_the_child(&job, block);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0, "the child failed");

        gpusum_completion completion;
        size_t count;
        EXPECT(GPUSUM_OK, gpusum_wait, client, &completion, 1, &count, -1);
        CHECK(count == 1 && !completion.error.status, "%s", completion.error.message);
        check_sum(arrays);
        add_in(block);
    }
}

/* Children fill a block, and the parent sums it. */
static void fork_producers(void)
{
    void *block;
    EXPECT(GPUSUM_OK, gpusum_alloc, client, 3 * SIZE, &block);
    char *arrays = block;
    for (int i = 0, status; i < 2; i++) {
        pid_t child = fork();
        if (child == 0) {
            memset(arrays + i * SIZE, i + 1, SIZE);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0, "the child failed");
    }
    EXPECT(GPUSUM_OK, gpusum_add, client, GPUSUM_U8, arrays, arrays + SIZE, arrays + 2 * SIZE,
           SIZE);
    check_sum(arrays);
}

/* Waits to be killed, with a block and with a child that outlives it until a byte of input. */
static void leave_an_orphan(void)
{
    void *block;
    EXPECT(GPUSUM_OK, gpusum_alloc, client, 3 * SIZE, &block);
    add_in(block);
    if (fork() == 0) {
        dprintf(STDOUT_FILENO, "forked\n");
        if (read(STDIN_FILENO, &(char){0}, 1) == 1)
            dprintf(STDOUT_FILENO, "the child lives\n");
        _exit(0);
    }
    pause();
}

static volatile sig_atomic_t signals_taken;

static void take_signal(int number)
{
    signals_taken = number;
}

/* A signal every millisecond, with no SA_RESTART, ends no call early and restarts no timeout. */
static void take_signals(const char *endpoint)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = take_signal}, nullptr);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, nullptr);
    for (int round = 0; round < 5; round++) {
        gpusum_client *other;
        void *block;
        EXPECT(GPUSUM_OK, gpusum_connect, &other, endpoint, nullptr);
        EXPECT(GPUSUM_OK, gpusum_alloc, other, 3 * SIZE, &block);
        add_in(block);
        gpusum_close(other);
    }

    gpusum_job job = job_in(map_arrays());
    kill(worker, SIGSTOP);
    double before = cpu_seconds();
    EXPECT(GPUSUM_TIMEOUT, gpusum_sum, client, &job);
    CHECK(cpu_seconds() - before < 1, "the library spins");
    kill(worker, SIGCONT);
    CHECK(signals_taken, "no signal came");
}

static void *collect_one(void *completion)
{
    size_t count;
    pthread_cancel(pthread_self());
    gpusum_wait(client, completion, 1, &count, -1, nullptr);
    return nullptr;
}

/* A pending cancellation does not end a call, so it leaves no lock held. */
static void cancel(void)
{
    char *arrays = map_arrays();
    gpusum_job job = job_in(arrays);
    job.tag = 7;
    EXPECT(GPUSUM_OK, gpusum_submit, client, &job, 1);
    gpusum_completion completion = {0};
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, nullptr, collect_one, &completion) == 0, "no thread");
    CHECK(pthread_join(thread, &result) == 0 && !result, "the call was cancelled");
    CHECK(completion.tag == 7 && !completion.error.status, "the call did not finish");
    add_in(arrays);
}

/* As with Ctrl-Z, for longer than the timeout. The worker is held too, so the job is under way. */
static void suspend(void)
{
    char *arrays = map_arrays();
    gpusum_job job = job_in(arrays);
    kill(worker, SIGSTOP);
    EXPECT(GPUSUM_OK, gpusum_submit, client, &job, 1);
    pid_t self = getpid(), child = fork();
    if (child == 0) {
        kill(self, SIGSTOP);
        sleep(TIMEOUT + 1);
        kill(worker, SIGCONT);
        kill(self, SIGCONT);
        _exit(0);
    }
    gpusum_completion completion;
    size_t count;
    EXPECT(GPUSUM_OK, gpusum_wait, client, &completion, 1, &count, -1);
    CHECK(waitpid(child, nullptr, 0) == child, "%m");
    CHECK(count == 1 && !completion.error.status, "%s", completion.error.message);
    check_sum(arrays);
}

/* Each number of spare descriptors gives an error, until there are enough. */
static void run_short_of_descriptors(const char *endpoint)
{
    gpusum_close(client);
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    gpusum_error err = {.status = GPUSUM_SYSTEM};
    gpusum_options options = {.size = sizeof options, .lanes = 1};
    rlim_t limit = 8;
    for (; err.status == GPUSUM_SYSTEM && limit < 100; limit++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, before.rlim_max});
        gpusum_connect(&client, endpoint, &options, &err);
    }
    setrlimit(RLIMIT_NOFILE, &before);
    CHECK(!err.status && limit > 9, "%s", err.message);
    add_in(map_arrays());
}

int main(int argc, char **argv)
{
    CHECK(argc == 4, "see the usage in the source");
    worker = (pid_t)strtol(argv[3], nullptr, 10);
    CHECK(worker > 1, "not a worker's pid");
    gpusum_options options = {.size = sizeof options, .timeout = TIMEOUT};
    EXPECT(GPUSUM_OK, gpusum_connect, &client, argv[2], &options);
    if (strcmp(argv[1], "unmap") == 0)
        unmap();
    else if (strcmp(argv[1], "fork") == 0)
        fork_in_mid_job();
    else if (strcmp(argv[1], "producers") == 0)
        fork_producers();
    else if (strcmp(argv[1], "orphan") == 0)
        leave_an_orphan();
    else if (strcmp(argv[1], "cancel") == 0)
        cancel();
    else if (strcmp(argv[1], "suspend") == 0)
        suspend();
    else if (strcmp(argv[1], "descriptors") == 0)
        run_short_of_descriptors(argv[2]);
    else
        take_signals(argv[2]);
    gpusum_close(client);
    signal(SIGALRM, SIG_IGN); /* it would interrupt LeakSanitizer's check at the exit */
    return 0;
}
