/* _native.Handle: something that the library has made, and frees when the last reference goes.
 *
 * Every call holds a reference to its handle, and every handle one to its client. So nothing is
 * freed while it is in use, and a block outlives the closing of its client. */
#ifndef CLIENT_PYTHON_NATIVE_HANDLE_H
#define CLIENT_PYTHON_NATIVE_HANDLE_H

#include "client/python/native/stable_abi.h"

#include <stdatomic.h>

struct handle;

struct handle_kind {
    const char *name;
    void (*free)(struct handle *handle); /* runs without the GIL */
};

struct handle {
    PyObject head;
    const struct handle_kind *kind;
    void *pointer;
    struct handle *client; /* NULL in a client's own */
    atomic_bool closed;    /* of a client: calls that still wait on it are to end */
};

extern PyType_Spec handle_spec;
extern PyTypeObject *handle_type;
extern const struct handle_kind client_kind;

/* Its `pointer` is for the library to fill in. */
struct handle *handle_new(const struct handle_kind *kind, struct handle *client);

/* For the "O&" of PyArg_ParseTuple. Python code passes None for a handle that it has closed. */
int to_handle(PyObject *object, const struct handle_kind *kind, struct handle **handle);

static inline int to_client(PyObject *object, void *handle)
{
    return to_handle(object, &client_kind, handle);
}

/* After the library's call that fills in `pointer`: gives the handle, or frees it and raises. */
PyObject *handle_or_raise(struct handle *handle, const gpusum_error *err);

#endif
