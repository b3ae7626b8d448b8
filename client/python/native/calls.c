#include "client/python/native/calls.h"

#include "client/python/native/errors.h"
#include "client/python/native/handle.h"

/* Python runs signal handlers on the main thread only. No other may take the GIL here: during the
 * interpreter's exit, that would end the thread in the middle of the library. */
static bool signal_handler_raised(void)
{
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (gettid() != getpid() || !thread)
        return false;
    PyEval_RestoreThread(thread);
    bool raised = PyErr_Occurred() || PyErr_CheckSignals();
    PyEval_SaveThread();
    return raised;
}

bool call_is_interrupted(void *client)
{
    return ((struct handle *)client)->closed || signal_handler_raised();
}

bool call_failed(const gpusum_error *err)
{
    OWNED PyObject *exception = err->status && !PyErr_Occurred() ? exception_of(err) : nullptr;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return PyErr_Occurred();
}
