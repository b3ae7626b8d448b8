/* gpu-sum total. */
#include "client/cli/total/total.h"

#include "client/cli/info.h"

static void print_row(json_t *total, bool several_workers)
{
    const char *name = "", *endpoint = "";
    json_int_t pushes = 0, contributors = 0, tensors = 0, bytes = 0;
    double weight = 0;
    int lost = 0;
    json_unpack(total, "{ss ss sb sI sF sI sI sI}", "name", &name, "endpoint", &endpoint, "lost",
                &lost, "pushes", &pushes, "weight", &weight, "contributors", &contributors,
                "tensors", &tensors, "bytes", &bytes);
    if (lost)
        printf("%10s %12s %12s %8s %12s", "lost", "-", "-", "-", "-");
    else
        printf("%10lld %12g %12lld %8lld %9.1fMiB", pushes, weight, contributors, tensors,
               (double)bytes / (double)MIB);
    cli_print_tame(stdout, "  %s%s%s", name, several_workers ? " at " : "",
                   several_workers ? endpoint : "");
}

/* The totals of the workers that answer are listed even if another does not. */
static gpusum_status list(const struct total_options *options, gpusum_error *err)
{
    json_t *infos;
    gpusum_status status = info_collect(&options->worker, &infos, err);
    if (!options->json && json_array_size(infos))
        printf("%10s %12s %12s %8s %12s  %s\n", "pushes", "weight", "contributors", "tensors",
               "memory", "name");
    for (size_t w = 0; w < json_array_size(infos); w++) {
        const json_t *info = json_array_get(infos, w);
        const json_t *totals = json_object_get(json_object_get(info, "totals"), "items");
        for (size_t i = 0; i < json_array_size(totals); i++) {
            json_t *total = json_array_get(totals, i);
            json_object_set(total, "endpoint", json_object_get(info, "endpoint"));
            if (options->json)
                json_dumpf(total, stdout, 0);
            else
                print_row(total, options->worker.endpoints.count > 1);
            putchar('\n');
        }
    }
    json_decref(infos);
    return status;
}

static gpusum_status act(gpusum_client *client, const struct total_options *options,
                         gpusum_error *err)
{
    gpusum_total *total; /* freed with the client */
    if (options->action == TOTAL_CREATE)
        return gpusum_total_create(client, options->name, &total, err);
    if (options->action == TOTAL_DROP)
        return gpusum_total_drop(client, options->name, err);
    if (gpusum_total_open(client, options->name, &total, err))
        return err->status;
    return options->action == TOTAL_PUSH ? total_push_file(total, options, err)
                                         : total_pull_file(total, options, err);
}

int command_total(int argc, char **argv)
{
    struct total_options options;
    total_options_parse(&options, argc, argv);
    gpusum_error err;
    if (options.action == TOTAL_LIST)
        return cli_finish(list(&options, &err), &err);
    gpusum_client *client;
    gpusum_status status = cli_connect(&client, &options.worker, &err);
    if (!status)
        status = act(client, &options, &err);
    gpusum_close(client);
    return cli_finish(status, &err);
}
