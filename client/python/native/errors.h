/* Failures as the exceptions of gpusum/_errors.py. */
#ifndef CLIENT_PYTHON_NATIVE_ERRORS_H
#define CLIENT_PYTHON_NATIVE_ERRORS_H

#include "client/python/native/stable_abi.h"

bool errors_init(void);

/* The exception for a failure, or None for GPUSUM_OK. */
PyObject *exception_of(const gpusum_error *err);

extern PyObject *invalid_error, *wrong_type_error;

/* PyErr_Format as an expression whose value is false. */
#define REFUSE(...) (PyErr_Format(__VA_ARGS__), false)

#endif
