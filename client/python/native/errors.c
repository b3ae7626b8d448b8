#include "client/python/native/errors.h"

PyObject *invalid_error, *wrong_type_error;
static PyObject *from_status;

bool errors_init(void)
{
    OWNED PyObject *errors = PyImport_ImportModule("gpusum._errors");
    return errors && (invalid_error = PyObject_GetAttrString(errors, "InvalidError")) &&
           (wrong_type_error = PyObject_GetAttrString(errors, "WrongTypeError")) &&
           (from_status = PyObject_GetAttrString(errors, "from_status"));
}

PyObject *exception_of(const gpusum_error *err)
{
    if (!err->status)
        Py_RETURN_NONE;
    return PyObject_CallFunction(from_status, "syK", gpusum_status_name(err->status), err->message,
                                 (unsigned long long)err->element);
}
