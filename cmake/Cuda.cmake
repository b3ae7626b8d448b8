# Turns on the CUDA language if a usable toolkit is there, and sets GPUSUM_HAVE_CUDA.

set(GPUSUM_HAVE_CUDA OFF)
macro(without_cuda why)
  message(STATUS "Leaving out the CUDA device, so gpu-sumd will add on the CPU only: ${why}")
  return()
endmacro()

if(NOT GPUSUM_CUDA)
  without_cuda("GPUSUM_CUDA is off")
endif()

# NVIDIA's packages do not put nvcc on the PATH.
if(NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH
               PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
else()
  without_cuda("there is no nvcc on the PATH or in /usr/local/cuda/bin")
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_says ERROR_QUIET)
if(NOT nvcc_says MATCHES "release (1[2-9]|[2-9][0-9])\\.")
  without_cuda("${nvcc} is not from CUDA 12 or later")
endif()

# enable_language would stop the whole build on, say, a host compiler that is too new for nvcc.
set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe.cu)
file(WRITE ${probe} "")
separate_arguments(probe_flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
if(DEFINED ENV{CUDAHOSTCXX})
  list(APPEND probe_flags -ccbin $ENV{CUDAHOSTCXX})
elseif(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND probe_flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
execute_process(COMMAND ${nvcc} ${probe_flags} -E ${probe}
                RESULT_VARIABLE nvcc_failed OUTPUT_QUIET ERROR_VARIABLE nvcc_says)
if(nvcc_failed)
  without_cuda("${nvcc} does not work with this host's C++ compiler:\n${nvcc_says}")
endif()

# Machine code also runs on later GPUs of the same major version. The newest also gets PTX, which
# the driver compiles for whatever comes after it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  set(architectures)
  foreach(generation 60 70 75 80 86 90 100 120)
    if(known MATCHES "sm_${generation}\n")
      list(APPEND architectures ${generation}-real)
      set(newest ${generation})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest}-virtual
      CACHE STRING "GPU generations to compile for")
endif()

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# Programs stay C programs: linked by the C compiler, with no C++ runtime.
set(CMAKE_CUDA_LINKER_PREFERENCE_PROPAGATES OFF)

# A fused multiply-add would change the bits of a weighted sum.
set(cuda_flags --fmad=false --threads=0 -Wno-deprecated-gpu-targets -Xfatbin=-compress-all
    -Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics)
if(GPUSUM_WERROR)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

set(GPUSUM_HAVE_CUDA ON)
message(STATUS "Building the CUDA device for: ${CMAKE_CUDA_ARCHITECTURES}")
