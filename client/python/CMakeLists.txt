# The Python package. An ordinary build leaves it in lib/python/, and only a wheel installs it.

if(SKBUILD)
  set(python_required REQUIRED)
  set(programs bin)
else()
  set(programs ../../../bin)
endif()
find_package(Python 3.11 ${python_required} COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Leaving out the Python package, which needs Python 3.11 and its headers")
  return()
endif()

set(package ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/python/gpusum)

add_library(python_native MODULE
  native/array.c native/calls.c native/client.c native/elements.c native/errors.c native/handle.c
  native/module.c native/sums.c native/totals.c
)
target_link_libraries(python_native PRIVATE gpusum_static protocol Python::Module)
target_compile_definitions(python_native PRIVATE GPUSUM_PROGRAMS="${programs}")
# Its copy of libgpusum stays apart from any other in the process.
target_link_options(python_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(python_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB sources CONFIGURE_DEPENDS gpusum/*.py gpusum/*.pyi gpusum/py.typed)
add_custom_target(python_package ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${sources} ${package})
add_dependencies(python_package python_native gpu-sum gpu-sumd)

if(SKBUILD)
  install(TARGETS python_native DESTINATION gpusum COMPONENT python)
  foreach(program gpu-sum gpu-sumd)
    install(PROGRAMS $<TARGET_FILE:${program}> DESTINATION gpusum/${programs} COMPONENT python)
    install(PROGRAMS launch.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${program} COMPONENT python)
  endforeach()
endif()
