/* gpusum._native: libgpusum for the package's own Python code. gpusum/_native.pyi describes it. */
#include "client/python/native/functions.h"

#include "client/python/native/array.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && !PyModule_AddType(module, *type);
}

static bool add_constants(PyObject *module)
{
    OWNED PyObject *names = elements_init();
    OWNED PyObject *modes =
        names ? Py_BuildValue("{sisisi}", "error", GPUSUM_OVERFLOW_ERROR, "wrap",
                              GPUSUM_OVERFLOW_WRAP, "saturate", GPUSUM_OVERFLOW_SATURATE)
              : nullptr;
    return !PyModule_AddObjectRef(module, "ELEMENTS", names) &&
           !PyModule_AddObjectRef(module, "OVERFLOWS", modes) &&
           !PyModule_AddStringConstant(module, "VERSION", GPUSUM_VERSION) &&
           !PyModule_AddStringConstant(module, "PROGRAMS", GPUSUM_PROGRAMS);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gpusum._native", .m_size = -1};
    OWNED PyObject *module = PyModule_Create(&definition);
    bool made = module && errors_init() && add_constants(module) &&
                add_type(module, &array_spec, &array_type) &&
                add_type(module, &handle_spec, &handle_type) &&
                !PyModule_AddFunctions(module, array_functions) &&
                !PyModule_AddFunctions(module, client_functions) &&
                !PyModule_AddFunctions(module, sum_functions) &&
                !PyModule_AddFunctions(module, total_functions);
    return made ? Py_NewRef(module) : nullptr;
}
