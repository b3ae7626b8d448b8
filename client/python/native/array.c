#include "client/python/native/array.h"

#include <string.h>

#include "client/python/native/errors.h"

PyTypeObject *array_type;

struct array *as_array(PyObject *object)
{
    if (object && Py_TYPE(object) != array_type)
        object = PyErr_Format(wrong_type_error, "%R is not an Array", object);
    return (struct array *)object;
}

void note_if_on_gpu(const struct array *array, const gpusum_gpu **gpu)
{
    static const gpusum_gpu ready = {.ready = true};
    if (array->on_gpu)
        *gpu = &ready;
}

PyObject *shape_tuple(const uint64_t *shape, unsigned rank)
{
    PyObject *tuple = PyTuple_New(rank);
    for (unsigned i = 0; tuple && i < rank; i++)
        fill_tuple(&tuple, i, PyLong_FromUnsignedLongLong(shape[i]));
    return tuple;
}

/* Takes over `memory`. The shape is 64-bit integers. */
static PyObject *array_new(Py_buffer *memory, const struct element *element, const void *shape,
                           unsigned rank)
{
    struct array *array = (struct array *)PyType_GenericAlloc(array_type, rank);
    if (!array) {
        PyBuffer_Release(memory);
        return nullptr;
    }
    array->memory = *memory;
    array->element = element;
    array->rank = rank;
    if (rank)
        memcpy(array->shape, shape, rank * sizeof *array->shape);
    return (PyObject *)array;
}

static void array_free(PyObject *self)
{
    PyBuffer_Release(&((struct array *)self)->memory);
    free_object(self);
}

/* From a buffer. */

static_assert(sizeof(Py_ssize_t) == sizeof(uint64_t), "a buffer's shape is copied as it is");

static PyObject *view_buffer(PyObject *Py_UNUSED(module), PyObject *object)
{
    Py_buffer memory;
    if (PyObject_GetBuffer(object, &memory, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    const struct element *element = element_of_buffer(&memory);
    if (element)
        return array_new(&memory, element, memory.shape, memory.ndim);
    PyBuffer_Release(&memory);
    Py_RETURN_NONE;
}

/* It asks for no format, since bfloat16 has none. */
FUNCTION(view_as)
{
    PyObject *object;
    unsigned index;
    Py_buffer memory;
    if (!PyArg_ParseTuple(args, "OI", &object, &index) ||
        PyObject_GetBuffer(object, &memory, PyBUF_C_CONTIGUOUS))
        return nullptr;
    if (index < ELEMENT_COUNT && (size_t)memory.itemsize == elements[index].size)
        return array_new(&memory, &elements[index], memory.shape, memory.ndim);
    PyBuffer_Release(&memory);
    return PyErr_Format(wrong_type_error, "the buffer's elements have another size");
}

/* From DLPack. A capsule is held and never consumed, so its own destructor frees the tensor. */

struct capsule_contents {
    const struct dlpack_tensor *tensor;
    const struct element *element;
    bool writable; /* the first version of DLPack cannot tell */
};

static bool open_capsule(PyObject *capsule, bool takes_gpu, struct capsule_contents *contents)
{
    const struct dlpack_tensor *tensor;
    contents->writable = false;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        struct dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != 1)
            return REFUSE(wrong_type_error, "the array speaks DLPack %u, not 1", versioned->major);
        contents->writable = !(versioned->flags & (DLPACK_READ_ONLY | DLPACK_COPY));
        tensor = &versioned->tensor;
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return false;
    }
    if (tensor->device != DLPACK_CPU && tensor->device != DLPACK_PINNED &&
        !(takes_gpu && tensor->device == DLPACK_CUDA))
        return REFUSE(wrong_type_error,
                      "the array is on a device; copy it to the host's memory first");
    contents->tensor = tensor;
    contents->element = element_of_kind(tensor->kind, tensor->bits / 8);
    if (!contents->element || tensor->lanes != 1)
        return REFUSE(wrong_type_error, "DLPack's elements of code %d and %d bits cannot be summed",
                      tensor->kind, tensor->bits * tensor->lanes);
    return true;
}

static PyObject *view_capsule(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    struct capsule_contents contents;
    if (!open_capsule(capsule, true, &contents)) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    const struct dlpack_tensor *tensor = contents.tensor;
    int64_t count = 1;
    for (int i = tensor->rank; i--; count *= tensor->shape[i])
        if (tensor->strides && tensor->shape[i] > 1 && tensor->strides[i] != count)
            Py_RETURN_NONE;
    Py_buffer memory;
    PyBuffer_FillInfo(&memory, capsule, tensor->data + tensor->offset,
                      count * contents.element->size, false, PyBUF_SIMPLE);
    PyObject *array = array_new(&memory, contents.element, tensor->shape, tensor->rank);
    if (array)
        ((struct array *)array)->on_gpu = tensor->device == DLPACK_CUDA;
    return array;
}

static PyObject *describe_capsule(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    struct capsule_contents contents;
    if (!open_capsule(capsule, false, &contents))
        return nullptr;
    const struct dlpack_tensor *tensor = contents.tensor;
    PyObject *strides = tensor->strides ? PyTuple_New(tensor->rank) : Py_NewRef(Py_None);
    for (int i = 0; strides && tensor->strides && i < tensor->rank; i++)
        fill_tuple(&strides, i,
                   PyLong_FromLongLong(tensor->strides[i] * (int64_t)contents.element->size));
    return Py_BuildValue("NnNNN", PyLong_FromVoidPtr(tensor->data + tensor->offset),
                         contents.element - elements,
                         shape_tuple((const uint64_t *)tensor->shape, tensor->rank), strides,
                         PyBool_FromLong(contents.writable));
}

PyMethodDef array_functions[] = {
    {"view_buffer", view_buffer, METH_O, nullptr},
    {"view_as", view_as, METH_VARARGS, nullptr},
    {"view_capsule", view_capsule, METH_O, nullptr},
    {"describe_capsule", describe_capsule, METH_O, nullptr},
    {0},
};

/* Its attributes. */

static PyObject *get_element(PyObject *self, void *Py_UNUSED(context))
{
    return PyLong_FromSsize_t(((struct array *)self)->element - elements);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(context))
{
    const struct array *array = (struct array *)self;
    return shape_tuple(array->shape, array->rank);
}

static PyObject *get_bounds(PyObject *self, void *Py_UNUSED(context))
{
    const Py_buffer *memory = &((struct array *)self)->memory;
    return Py_BuildValue("nn", (Py_ssize_t)memory->buf, (Py_ssize_t)memory->buf + memory->len);
}

static PyObject *get_on_gpu(PyObject *self, void *Py_UNUSED(context))
{
    return PyBool_FromLong(((struct array *)self)->on_gpu);
}

static PyGetSetDef attributes[] = {
    {"element", .get = get_element},
    {"shape", .get = get_shape},
    {"bounds", .get = get_bounds},
    {"on_gpu", .get = get_on_gpu},
    {0},
};

PyType_Spec array_spec = {
    "gpusum._native.Array",
    sizeof(struct array),
    sizeof(uint64_t),
    PRIVATE_TYPE,
    (PyType_Slot[]){{Py_tp_dealloc, array_free}, {Py_tp_getset, attributes}, {0}},
};
