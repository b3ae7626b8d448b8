#include "client/python/native/handle.h"

#include "client/python/native/calls.h"
#include "client/python/native/errors.h"

PyTypeObject *handle_type;

struct handle *handle_new(const struct handle_kind *kind, struct handle *client)
{
    struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, 0);
    if (handle) {
        handle->kind = kind;
        handle->client = (struct handle *)Py_XNewRef((PyObject *)client);
    }
    return handle;
}

int to_handle(PyObject *object, const struct handle_kind *kind, struct handle **handle)
{
    *handle = (struct handle *)object;
    if (Py_TYPE(object) == handle_type && (*handle)->kind == kind)
        return true;
    return REFUSE(invalid_error, "the %s is closed", kind->name);
}

PyObject *handle_or_raise(struct handle *handle, const gpusum_error *err)
{
    if (call_failed(err))
        Py_CLEAR(handle);
    return (PyObject *)handle;
}

static int raise_again(void *exception)
{
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

/* A destructor cannot raise. So what a signal's handler raised in one is raised just after it. */
static void postpone_exception(void)
{
    OWNED PyObject *type = nullptr, *traceback = nullptr;
    PyObject *exception;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (exception && Py_AddPendingCall(raise_again, exception))
        Py_DECREF(exception);
}

static void handle_free(PyObject *self)
{
    struct handle *handle = (struct handle *)self;
    if (handle->pointer) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        WITHOUT_GIL(handle->kind->free(handle));
        postpone_exception();
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF((PyObject *)handle->client);
    free_object(self);
}

PyType_Spec handle_spec = {
    "gpusum._native.Handle",
    sizeof(struct handle),
    0,
    PRIVATE_TYPE,
    (PyType_Slot[]){{Py_tp_dealloc, handle_free}, {0}},
};
