# Takes the place of kernels_cuda and the CUDA runtime. standin.h says how it behaves.
add_library(cuda_standin STATIC device.c event.c memory.c stream.c work.c)
target_include_directories(cuda_standin PUBLIC .)
target_link_libraries(cuda_standin PUBLIC kernels_cpu)
target_compile_definitions(cuda_standin PUBLIC GPUSUM_OLDEST_GPU=75)

# The driver for clients, which get it with this folder in LD_LIBRARY_PATH.
add_library(driver_standin SHARED driver.c)
target_link_libraries(driver_standin PRIVATE common)
set_target_properties(driver_standin PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/standin)
