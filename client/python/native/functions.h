/* The module's functions that call the library, a table from each file. */
#ifndef CLIENT_PYTHON_NATIVE_FUNCTIONS_H
#define CLIENT_PYTHON_NATIVE_FUNCTIONS_H

#include "client/python/native/stable_abi.h"

extern PyMethodDef client_functions[], sum_functions[], total_functions[];

#endif
