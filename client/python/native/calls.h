/* Calling the library without the GIL, so that other threads run and Ctrl-C is heard. */
#ifndef CLIENT_PYTHON_NATIVE_CALLS_H
#define CLIENT_PYTHON_NATIVE_CALLS_H

#include "client/python/native/stable_abi.h"

#define WITHOUT_GIL(call)                                                                          \
    do {                                                                                           \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        call;                                                                                      \
        PyEval_RestoreThread(thread);                                                              \
    } while (0)

/* For gpusum_options.interrupted, with the client's handle as its context. */
bool call_is_interrupted(void *client);

/* Whether the call has failed, or a signal's handler has raised during it. If so, there is an
 * exception. */
bool call_failed(const gpusum_error *err);

static inline PyObject *none_or_raise(const gpusum_error *err)
{
    return call_failed(err) ? nullptr : Py_NewRef(Py_None);
}

#endif
