/* What an array's elements can be: the library's types, and bools and complex numbers. Python code
 * refers to each by its index, and gets their names as _native.ELEMENTS. */
#ifndef CLIENT_PYTHON_NATIVE_ELEMENTS_H
#define CLIENT_PYTHON_NATIVE_ELEMENTS_H

#include "client/python/native/stable_abi.h"

#include "client/python/native/dlpack.h"
#include "protocol/names.h"

struct element {
    gpusum_type type;
    gpusum_form form;
    enum dlpack_kind kind;
    size_t size;
    struct type_long_name name; /* NumPy's and PyTorch's */
};

enum { ELEMENT_COUNT = TYPE_COUNT + 3 };
extern struct element elements[ELEMENT_COUNT];

/* Fills the table, and gives a tuple of its names. */
PyObject *elements_init(void);

/* These give NULL if there is none. */
const struct element *element_of_kind(enum dlpack_kind kind, size_t size);
const struct element *element_of_buffer(const Py_buffer *buffer);
const struct element *element_of_tensor(const gpusum_tensor *tensor);

#endif
