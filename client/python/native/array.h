/* _native.Array: memory in C order and this host's byte order, as the library takes it. While an
 * Array lives, the object that it is a view of cannot free that memory. */
#ifndef CLIENT_PYTHON_NATIVE_ARRAY_H
#define CLIENT_PYTHON_NATIVE_ARRAY_H

#include "client/python/native/elements.h"

struct array {
    PyVarObject head;
    Py_buffer memory;
    const struct element *element;
    bool on_gpu;
    unsigned rank;
    uint64_t shape[];
};

extern PyType_Spec array_spec;
extern PyTypeObject *array_type;
extern PyMethodDef array_functions[];

/* Raises and gives NULL unless the object is an Array. It passes a NULL on. */
struct array *as_array(PyObject *object);

/* Sets a call's `gpu` if this array needs that. The package has waited for the caller's stream. */
void note_if_on_gpu(const struct array *array, const gpusum_gpu **gpu);

PyObject *shape_tuple(const uint64_t *shape, unsigned rank);

#endif
