/* Sums, batches of them, and all-reduce. */
#include "client/python/native/functions.h"

#include <string.h>

#include "client/python/native/array.h"
#include "client/python/native/calls.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"

static bool check_shape(const struct array *array, const struct array *first, const char *name)
{
    if (array->rank == first->rank &&
        memcmp(array->shape, first->shape, first->rank * sizeof *first->shape) == 0)
        return true;
    OWNED PyObject *shape = shape_tuple(array->shape, array->rank);
    OWNED PyObject *wanted = shape_tuple(first->shape, first->rank);
    return shape && wanted &&
           REFUSE(invalid_error, "%s has the shape %R, but the first operand has %R", name, shape,
                  wanted);
}

static bool check_operand(const struct array *operand, const struct array *first)
{
    if (operand->element != first->element)
        return REFUSE(wrong_type_error, "an operand is %s, but the first is %s",
                      operand->element->name.text, first->element->name.text);
    return check_shape(operand, first, "an operand");
}

/* Fills in what a sum and an all-reduce have in common. A complex number is two floats. */
static bool set_result(gpusum_job *job, const struct array *first, const struct array *out)
{
    if (first->element->form == GPUSUM_BOOL)
        return REFUSE(wrong_type_error, "bool arrays cannot be summed; convert them to integers");
    if (out->element->form != first->element->form)
        return REFUSE(wrong_type_error, "the sum of %s cannot be %s", first->element->name.text,
                      out->element->name.text);
    if (out->memory.readonly)
        return REFUSE(invalid_error, "the output is read-only");
    job->type = first->element->type;
    job->out_type = out->element->type;
    job->count = first->memory.len / type_size(job->type);
    job->out = out->memory.buf;
    note_if_on_gpu(out, &job->gpu);
    return check_shape(out, first, "the output");
}

/* Reads a _native.Job. On success `job->operands` is to be freed. */
static bool read_job(PyObject *description, gpusum_job *job)
{
    PyObject *operands, *weights;
    struct array *out, *first, *array = nullptr;
    int mean;
    *job = (gpusum_job){0};
    if (!PyArg_ParseTuple(description, "O!O!Opi", &PyTuple_Type, &operands, array_type, &out,
                          &weights, &mean, &job->overflow) ||
        !(first = as_array(PyTuple_GetItem(operands, 0))) || !set_result(job, first, out) ||
        (weights != Py_None && !(array = as_array(weights))))
        return false;
    job->mean = mean;
    job->operand_count = PyTuple_Size(operands);
    job->weights = array ? array->memory.buf : nullptr;
    if (array && (size_t)array->memory.len != job->operand_count * sizeof *job->weights)
        return REFUSE(invalid_error, "give one weight for each of the %zu operands",
                      job->operand_count);

    const void **data = PyMem_Calloc(job->operand_count, sizeof *data);
    if (!data)
        return PyErr_NoMemory();
    for (size_t i = 0; i < job->operand_count; i++) {
        if (!(array = as_array(PyTuple_GetItem(operands, i))) || !check_operand(array, first)) {
            PyMem_Free(data);
            return false;
        }
        data[i] = array->memory.buf;
        note_if_on_gpu(array, &job->gpu);
    }
    job->operands = data;
    return true;
}

FUNCTION(sum)
{
    struct handle *client;
    PyObject *description;
    gpusum_job job;
    if (!PyArg_ParseTuple(args, "O&O", to_client, &client, &description) ||
        !read_job(description, &job))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpusum_sum(client->pointer, &job, &err));
    PyMem_Free((void *)job.operands);
    return none_or_raise(&err);
}

/* Each job's tag becomes a reference to its holder, which `collect` hands back. */
static bool submit_jobs(struct handle *client, gpusum_job *jobs, size_t count, PyObject *holders)
{
    for (size_t i = 0; i < count; i++)
        jobs[i].tag = (uintptr_t)Py_NewRef(PyTuple_GetItem(holders, i));
    gpusum_error err;
    WITHOUT_GIL(gpusum_submit(client->pointer, jobs, count, &err));
    for (size_t i = 0; err.status && i < count; i++)
        Py_DECREF((PyObject *)jobs[i].tag);
    return !call_failed(&err);
}

FUNCTION(submit)
{
    struct handle *client;
    PyObject *holders;
    if (!PyArg_ParseTuple(args, "O&O!", to_client, &client, &PyTuple_Type, &holders))
        return nullptr;
    size_t count = PyTuple_Size(holders), read = 0;
    gpusum_job *jobs = PyMem_Calloc(count, sizeof *jobs);
    if (!jobs)
        return PyErr_NoMemory();
    for (; read < count; read++) {
        PyObject *description = PyTuple_GetItem(PyTuple_GetItem(holders, read), 0);
        if (!description || !read_job(description, &jobs[read]))
            break;
    }
    bool submitted = read == count && submit_jobs(client, jobs, count, holders);
    while (read--)
        PyMem_Free((void *)jobs[read].operands);
    PyMem_Free(jobs);
    return submitted ? Py_NewRef(Py_None) : nullptr;
}

/* Groups. */

static void free_group(struct handle *group)
{
    gpusum_group_leave(group->pointer);
}

static const struct handle_kind group_kind = {"group", free_group};

static int to_group(PyObject *object, void *handle)
{
    return to_handle(object, &group_kind, handle);
}

FUNCTION(join)
{
    struct handle *client, *group;
    const char *name;
    int rank, size;
    if (!PyArg_ParseTuple(args, "O&sii", to_client, &client, &name, &rank, &size) ||
        !(group = handle_new(&group_kind, client)))
        return nullptr;
    gpusum_error err;
    WITHOUT_GIL(gpusum_group_join(client->pointer, name, rank, size,
                                  (gpusum_group **)&group->pointer, &err));
    return handle_or_raise(group, &err);
}

FUNCTION(all_reduce)
{
    struct handle *group;
    struct array *array;
    int mean;
    gpusum_job job = {0};
    if (!PyArg_ParseTuple(args, "O&O!pi", to_group, &group, array_type, &array, &mean,
                          &job.overflow) ||
        !set_result(&job, array, array))
        return nullptr;
    job.a = job.out;
    job.mean = mean;
    gpusum_error err;
    WITHOUT_GIL(gpusum_all_reduce(group->pointer, &job, &err));
    return none_or_raise(&err);
}

PyMethodDef sum_functions[] = {
    {"sum", sum, METH_VARARGS, nullptr},
    {"submit", submit, METH_VARARGS, nullptr},
    {"join", join, METH_VARARGS, nullptr},
    {"all_reduce", all_reduce, METH_VARARGS, nullptr},
    {0},
};
