# Callers of the library that pytest runs.
foreach(program closing_crowd crowd group_soak soak total_soak unruly_caller)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE gpusum kernels_cpu protocol)
endforeach()

add_executable(gpu_caller gpu_caller/arrays.c gpu_caller/main.c gpu_caller/orders.c
                          gpu_caller/scenes.c ../../common/gpu_driver.c)
target_link_libraries(gpu_caller PRIVATE gpusum common ${CMAKE_DL_LIBS})

add_library(early_thread MODULE early_thread.c)
target_link_libraries(early_thread PRIVATE pthread)
