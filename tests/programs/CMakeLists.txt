# Callers of the library that pytest runs.
foreach(program closing_crowd crowd group_soak soak total_soak unruly_caller)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE gpusum kernels_cpu protocol)
endforeach()
