/* Clients, their blocks, and the completions of what they submit. */
#include "client/python/native/functions.h"

#include <stdlib.h>

#include "client/python/native/calls.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"
#include "common/util.h"

static void free_client(struct handle *client)
{
    gpusum_close(client->pointer);
}

static void free_block(struct handle *block)
{
    gpusum_free(block->client->pointer, block->pointer, nullptr);
}

const struct handle_kind client_kind = {"client", free_client};
static const struct handle_kind block_kind = {"block", free_block};

FUNCTION(open_client)
{
    const char *endpoints;
    gpusum_options options = {.size = sizeof options, .interrupted = call_is_interrupted};
    struct handle *client;
    if (!PyArg_ParseTuple(args, "zdzzin", &endpoints, &options.timeout, &options.key_file,
                          &options.worker_key_file, &options.lanes, &options.chunk_size) ||
        !(client = handle_new(&client_kind, nullptr)))
        return nullptr;
    options.context = client;
    gpusum_error err;
    WITHOUT_GIL(gpusum_connect((gpusum_client **)&client->pointer, endpoints, &options, &err));
    return handle_or_raise(client, &err);
}

FUNCTION(end_calls)
{
    struct handle *client;
    if (!PyArg_ParseTuple(args, "O&", to_client, &client))
        return nullptr;
    client->closed = true;
    Py_RETURN_NONE;
}

FUNCTION(info)
{
    struct handle *client;
    if (!PyArg_ParseTuple(args, "O&", to_client, &client))
        return nullptr;
    char *json;
    gpusum_error err;
    WITHOUT_GIL(gpusum_info(client->pointer, &json, &err));
    PyObject *text = call_failed(&err) ? nullptr : PyBytes_FromString(json);
    free(json);
    return text;
}

FUNCTION(alloc)
{
    struct handle *client, *block;
    Py_ssize_t bytes;
    int gpu;
    if (!PyArg_ParseTuple(args, "O&ni", to_client, &client, &bytes, &gpu) ||
        !(block = handle_new(&block_kind, client)))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpu < 0 ? gpusum_alloc(client->pointer, bytes, &block->pointer, &err)
                        : gpusum_alloc_gpu(client->pointer, gpu, bytes, &block->pointer, &err));
    return handle_or_raise(block, &err)
               ? Py_BuildValue("NN", block, PyLong_FromVoidPtr(block->pointer))
               : nullptr;
}

/* A submitted job's tag is a reference to its holder, which passes to the caller here. */
FUNCTION(collect)
{
    struct handle *client;
    if (!PyArg_ParseTuple(args, "O&", to_client, &client))
        return nullptr;
    gpusum_completion completions[32];
    size_t count;
    WITHOUT_GIL(
        gpusum_wait(client->pointer, completions, COUNT_OF(completions), &count, -1, nullptr));
    PyObject *outcomes = PyTuple_New(count);
    for (size_t i = 0; outcomes && i < count; i++)
        fill_tuple(&outcomes, i,
                   Py_BuildValue("NN", (PyObject *)completions[i].tag,
                                 exception_of(&completions[i].error)));
    return outcomes;
}

FUNCTION(withdraw)
{
    struct handle *client;
    if (!PyArg_ParseTuple(args, "O&", to_client, &client))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpusum_withdraw(client->pointer, &err));
    return none_or_raise(&err);
}

PyMethodDef client_functions[] = {
    {"open_client", open_client, METH_VARARGS, nullptr},
    {"end_calls", end_calls, METH_VARARGS, nullptr},
    {"info", info, METH_VARARGS, nullptr},
    {"alloc", alloc, METH_VARARGS, nullptr},
    {"collect", collect, METH_VARARGS, nullptr},
    {"withdraw", withdraw, METH_VARARGS, nullptr},
    {0},
};
