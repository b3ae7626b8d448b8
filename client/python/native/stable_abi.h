/* Python's stable ABI, and shorthands for it. Every file here includes this first. */
#ifndef CLIENT_PYTHON_NATIVE_STABLE_ABI_H
#define CLIENT_PYTHON_NATIVE_STABLE_ABI_H

#define Py_LIMITED_API 0x030b0000 /* the first version that has buffers */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <gpusum.h>

static inline void drop_reference(PyObject **object)
{
    Py_XDECREF(*object);
}

/* Marks a variable whose reference is dropped at the end of its scope. */
#define OWNED [[gnu::cleanup(drop_reference), maybe_unused]]

/* Hands `item` to a new tuple. If making the item failed, it drops the tuple and leaves NULL. */
static inline void fill_tuple(PyObject **tuple, Py_ssize_t index, PyObject *item)
{
    if (!item || PyTuple_SetItem(*tuple, index, item))
        Py_CLEAR(*tuple);
}

/* Defines a function of the module. What it takes and gives is in gpusum/_native.pyi. */
#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

/* The flags of a type whose objects only this module makes. */
#define PRIVATE_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* The last step of freeing an object of such a type. */
static inline void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

#endif
