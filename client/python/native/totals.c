/* Totals. */
#include "client/python/native/functions.h"

#include <string.h>

#include "client/python/native/array.h"
#include "client/python/native/calls.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"

static void free_total(struct handle *total)
{
    gpusum_total_close(total->pointer);
}

static void free_snapshot(struct handle *snapshot)
{
    gpusum_snapshot_free(snapshot->pointer);
}

static const struct handle_kind total_kind = {"total", free_total};
static const struct handle_kind snapshot_kind = {"snapshot", free_snapshot};

static int to_total(PyObject *object, void *handle)
{
    return to_handle(object, &total_kind, handle);
}

FUNCTION(open_total)
{
    struct handle *client, *total;
    const char *name;
    int creates;
    if (!PyArg_ParseTuple(args, "O&sp", to_client, &client, &name, &creates) ||
        !(total = handle_new(&total_kind, client)))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL((creates ? gpusum_total_create : gpusum_total_open)(
        client->pointer, name, (gpusum_total **)&total->pointer, &err));
    return handle_or_raise(total, &err);
}

FUNCTION(drop_total)
{
    struct handle *client;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_client, &client, &name))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpusum_total_drop(client->pointer, name, &err));
    return none_or_raise(&err);
}

/* Pushing. */

static bool read_tensor(PyObject *name, PyObject *object, gpusum_tensor *tensor,
                        const gpusum_gpu **gpu)
{
    const struct array *array = as_array(object);
    if (!array)
        return false;
    note_if_on_gpu(array, gpu);
    *tensor = (gpusum_tensor){.type = array->element->type,
                              .form = array->element->form,
                              .rank = array->rank,
                              .shape = array->shape,
                              .data = array->memory.buf};
    if (!name)
        return true;
    if (!PyUnicode_Check(name))
        return REFUSE(wrong_type_error, "the name of a tensor must be a str, not %R", name);
    Py_ssize_t length;
    return (tensor->name = PyUnicode_AsUTF8AndSize(name, &length)) &&
           (strlen(tensor->name) == (size_t)length ||
            REFUSE(invalid_error, "the name %R has a null character", name));
}

/* Reads a _native.Push. On success `push->tensors` is to be freed. */
static bool read_push(PyObject *description, gpusum_push *push, double *weight)
{
    PyObject *names, *arrays;
    *push = (gpusum_push){.weight = weight};
    if (!PyArg_ParseTuple(description, "O!O!zd", &PyTuple_Type, &names, &PyTuple_Type, &arrays,
                          &push->who, weight))
        return false;
    push->tensor_count = PyTuple_Size(arrays);
    gpusum_tensor *tensors = PyMem_Calloc(push->tensor_count, sizeof *tensors);
    if (!tensors)
        return PyErr_NoMemory();
    size_t named = PyTuple_Size(names);
    for (size_t i = 0; i < push->tensor_count; i++) {
        PyObject *name = i < named ? PyTuple_GetItem(names, i) : nullptr;
        if (!read_tensor(name, PyTuple_GetItem(arrays, i), &tensors[i], &push->gpu)) {
            PyMem_Free(tensors);
            return false;
        }
    }
    push->tensors = tensors;
    return true;
}

FUNCTION(push)
{
    struct handle *total;
    PyObject *description;
    gpusum_push request;
    double weight;
    if (!PyArg_ParseTuple(args, "O&O", to_total, &total, &description) ||
        !read_push(description, &request, &weight))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpusum_total_push(total->pointer, &request, &err));
    PyMem_Free((void *)request.tensors);
    return none_or_raise(&err);
}

/* The tag becomes a reference to the holder, which `collect` hands back. */
FUNCTION(submit_push)
{
    struct handle *total;
    PyObject *holder, *description;
    gpusum_push request;
    double weight;
    if (!PyArg_ParseTuple(args, "O&O", to_total, &total, &holder) ||
        !(description = PyTuple_GetItem(holder, 0)) || !read_push(description, &request, &weight))
        return nullptr;
    request.tag = (uintptr_t)Py_NewRef(holder);
    gpusum_error err;
    WITHOUT_GIL(gpusum_total_submit(total->pointer, &request, 1, &err));
    if (err.status)
        Py_DECREF(holder);
    PyMem_Free((void *)request.tensors);
    return none_or_raise(&err);
}

/* Pulling. */

static PyObject *describe_tensor(const gpusum_tensor *tensor, bool deferred)
{
    const struct element *element = element_of_tensor(tensor);
    if (!element)
        return PyErr_Format(wrong_type_error, "NumPy has no complex numbers of %s; give a dtype",
                            type_long_name(tensor->type).text);
    return Py_BuildValue("zKnN", tensor->name,
                         deferred ? (unsigned long long)tensor->offset : (uintptr_t)tensor->data,
                         element - elements, shape_tuple(tensor->shape, tensor->rank));
}

static PyObject *describe_snapshot(PyObject *handle, bool deferred)
{
    const gpusum_snapshot *snapshot = ((struct handle *)handle)->pointer;
    PyObject *tensors = PyTuple_New(snapshot->tensor_count);
    for (size_t i = 0; tensors && i < snapshot->tensor_count; i++)
        fill_tuple(&tensors, i, describe_tensor(&snapshot->tensors[i], deferred));
    PyObject *names = tensors ? PyTuple_New(snapshot->contributor_count) : nullptr;
    for (size_t i = 0; names && i < snapshot->contributor_count; i++)
        fill_tuple(&names, i, PyUnicode_FromString(snapshot->contributors[i]));
    return Py_BuildValue("ONKdN", deferred ? Py_None : handle, tensors,
                         (unsigned long long)snapshot->pushes, snapshot->weight, names);
}

/* Reads the snapshot's data into the Array that `allocate` gives for its size. */
static bool read_snapshot(gpusum_snapshot *snapshot, PyObject *allocate)
{
    OWNED PyObject *room = PyObject_CallFunction(allocate, "K", (unsigned long long)snapshot->size);
    const struct array *array = as_array(room);
    if (!array)
        return false;
    const gpusum_gpu *gpu = nullptr;
    note_if_on_gpu(array, &gpu);
    gpusum_error err;
    WITHOUT_GIL(
        gpusum_snapshot_read_gpu(snapshot, 0, array->memory.buf, array->memory.len, gpu, &err));
    return !call_failed(&err);
}

FUNCTION(pull)
{
    PyObject *allocate;
    struct handle *total, *snapshot;
    int mean, element;
    gpusum_pull how = {0};
    if (!PyArg_ParseTuple(args, "O&pildO", to_total, &total, &mean, &element, &how.wait,
                          &how.deadline, &allocate) ||
        !(snapshot = handle_new(&snapshot_kind, nullptr)))
        return nullptr;
    how.mean = mean;
    how.deferred = allocate != Py_None;
    how.out_type = element >= 0 && element < ELEMENT_COUNT ? elements[element].type : 0;
    gpusum_error err;
    WITHOUT_GIL(
        gpusum_total_pull(total->pointer, &how, (gpusum_snapshot **)&snapshot->pointer, &err));
    OWNED PyObject *handle = handle_or_raise(snapshot, &err);
    if (!handle || (how.deferred && !read_snapshot(snapshot->pointer, allocate)))
        return nullptr;
    return describe_snapshot(handle, how.deferred);
}

PyMethodDef total_functions[] = {
    {"open_total", open_total, METH_VARARGS, nullptr},
    {"drop_total", drop_total, METH_VARARGS, nullptr},
    {"push", push, METH_VARARGS, nullptr},
    {"submit_push", submit_push, METH_VARARGS, nullptr},
    {"pull", pull, METH_VARARGS, nullptr},
    {0},
};
