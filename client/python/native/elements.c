#include "client/python/native/elements.h"

#include <string.h>

#include "common/util.h"

struct element elements[ELEMENT_COUNT] = {
    [TYPE_COUNT] = {GPUSUM_U8, GPUSUM_BOOL, DLPACK_BOOL, 1, {"bool"}},
    {GPUSUM_F32, GPUSUM_COMPLEX, DLPACK_COMPLEX, 8, {"complex64"}},
    {GPUSUM_F64, GPUSUM_COMPLEX, DLPACK_COMPLEX, 16, {"complex128"}},
};

PyObject *elements_init(void)
{
    static const enum dlpack_kind kinds[] = {[TYPE_SIGNED] = DLPACK_SIGNED,
                                             [TYPE_UNSIGNED] = DLPACK_UNSIGNED,
                                             [TYPE_FLOAT] = DLPACK_FLOAT};
    for (gpusum_type type = 1; type_valid(type); type++) {
        enum dlpack_kind kind = type == GPUSUM_BF16 ? DLPACK_BFLOAT : kinds[type_kind(type)];
        elements[type - 1] =
            (struct element){type, GPUSUM_REAL, kind, type_size(type), type_long_name(type)};
    }
    PyObject *names = PyTuple_New(ELEMENT_COUNT);
    for (int i = 0; names && i < ELEMENT_COUNT; i++)
        fill_tuple(&names, i, PyUnicode_FromString(elements[i].name.text));
    return names;
}

const struct element *element_of_kind(enum dlpack_kind kind, size_t size)
{
    for (int i = 0; i < ELEMENT_COUNT; i++)
        if (elements[i].kind == kind && elements[i].size == size)
            return &elements[i];
    return nullptr;
}

/* A format with a prefix, as for another byte order, matches no element. */
const struct element *element_of_buffer(const Py_buffer *buffer)
{
    static const struct {
        const char *letters;
        enum dlpack_kind kind;
    } formats[] = {{"fde", DLPACK_FLOAT},
                   {"bhilq", DLPACK_SIGNED},
                   {"BHILQ", DLPACK_UNSIGNED},
                   {"Z", DLPACK_COMPLEX},
                   {"?", DLPACK_BOOL}};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strchr(formats[i].letters, *buffer->format))
            return element_of_kind(formats[i].kind, buffer->itemsize);
    return nullptr;
}

const struct element *element_of_tensor(const gpusum_tensor *tensor)
{
    for (int i = 0; i < ELEMENT_COUNT; i++)
        if (elements[i].type == tensor->type && elements[i].form == tensor->form)
            return &elements[i];
    return nullptr;
}
