# Turns on the CUDA language if a usable toolkit is there. Sets GPUSUM_HAVE_CUDA, and with it either
# GPUSUM_OLDEST_GPU or GPUSUM_WHY_NO_CUDA, which the worker uses in its messages.

set(GPUSUM_HAVE_CUDA OFF)

# without_cuda(STATUS|WARNING WHY [DETAIL...])
macro(without_cuda level why)
  set(GPUSUM_WHY_NO_CUDA "${why}")
  message(${level} "Leaving out the CUDA device, so gpu-sumd will add on the CPU only: ${why}"
          ${ARGN})
  return()
endmacro()

if(NOT GPUSUM_CUDA)
  without_cuda(STATUS "GPUSUM_CUDA is off")
endif()

# An nvcc is cached only once it has worked, so that the next run can find a better one.
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
else()
  # NVIDIA's packages do not put nvcc on the PATH.
  find_program(nvcc nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin NO_CACHE)
  if(NOT nvcc)
    without_cuda(STATUS "there is no nvcc on the PATH or in /usr/local/cuda/bin")
  endif()
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_says ERROR_QUIET)
if(NOT nvcc_says MATCHES "release ((1[2-9]|[2-9][0-9])\\.[0-9]+)")
  without_cuda(WARNING "nvcc is not from CUDA 12 or later" " (${nvcc})")
endif()
set(release ${CMAKE_MATCH_1})

# enable_language would stop the whole build if the host's compiler or C library is too new for
# nvcc. Some such clashes show only when a program is compiled.
set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe)
file(WRITE ${probe}.cu "int main() {}\n")
separate_arguments(probe_flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
if(DEFINED ENV{CUDAHOSTCXX})
  list(APPEND probe_flags -ccbin $ENV{CUDAHOSTCXX})
elseif(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND probe_flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
execute_process(COMMAND ${nvcc} ${probe_flags} -std=c++20 ${probe}.cu -o ${probe}
                RESULT_VARIABLE nvcc_failed OUTPUT_FILE ${probe}.log ERROR_FILE ${probe}.log)
if(nvcc_failed)
  without_cuda(WARNING "CUDA ${release} does not work with the C++ compiler or C library"
               ". The errors of ${nvcc} are in ${probe}.log. "
               "\"CUDA versions\" in docs/operations.md has the ways out.")
endif()
set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler" FORCE)

# Machine code also runs on later GPUs of the same major version, except on Tegra, where each chip
# needs its own. The newest also gets PTX, which the driver compiles for whatever comes after it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(generations 60 70 75 80 86 90 100 120)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    list(APPEND generations 72 87 101 110) # Xavier, Orin, and Thor in CUDA 12 and in CUDA 13
    list(SORT generations COMPARE NATURAL)
  endif()
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  set(architectures)
  foreach(generation IN LISTS generations)
    if(known MATCHES "sm_${generation}\n")
      list(APPEND architectures ${generation}-real)
      set(newest ${generation})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest}-virtual
      CACHE STRING "GPU generations to compile for")
endif()

set(CMAKE_CUDA_STANDARD 20) # the newest that every supported nvcc has
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# Programs stay C programs: linked by the C compiler, with no C++ runtime.
set(CMAKE_CUDA_LINKER_PREFERENCE_PROPAGATES OFF)

# A fused multiply-add would change the bits of a weighted sum.
set(cuda_flags --fmad=false --threads=0 -Wno-deprecated-gpu-targets -Xfatbin=-compress-all
    -Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

# The lowest compute capability that has code, as in 75. It is 0 for a word such as "native".
string(REGEX MATCHALL "[0-9]+" generations "${CMAKE_CUDA_ARCHITECTURES}")
list(SORT generations COMPARE NATURAL)
list(APPEND generations 0)
list(GET generations 0 GPUSUM_OLDEST_GPU)

set(GPUSUM_HAVE_CUDA ON)
message(STATUS "Building the CUDA device for: ${CMAKE_CUDA_ARCHITECTURES}")
