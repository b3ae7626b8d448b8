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

/* Ctrl-C can end the wait for a worker here, and is then reported as in any destructor. */
static void handle_free(PyObject *self)
{
    struct handle *handle = (struct handle *)self;
    if (handle->pointer) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        WITHOUT_GIL(handle->kind->free(handle));
        if (PyErr_Occurred())
            PyErr_WriteUnraisable(NULL);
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
