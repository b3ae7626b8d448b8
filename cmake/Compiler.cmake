# Language level, warnings and output folders for all host code.

# Clang is for the fuzzers and the linters.
set(oldest_GNU 16)
set(oldest_Clang 22)
if(NOT CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL "${oldest_${CMAKE_C_COMPILER_ID}}")
  message(FATAL_ERROR "gpu-sum needs GCC 16 or Clang 22, or later, but ${CMAKE_C_COMPILER} is "
          "${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}. Name another, as in CC=gcc-16, and "
          "use a new build folder.")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE GPUSUM_VERSION="${PROJECT_VERSION}")

# A fused multiply-add would change the bits of a weighted sum.
set(host_flags -ffp-contract=off -fstack-protector-strong
    -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes)
if(GPUSUM_SANITIZE)
  list(APPEND host_flags -fsanitize=${GPUSUM_SANITIZE} -fno-sanitize-recover=all
       -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${GPUSUM_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${host_flags}>")
add_link_options(LINKER:--as-needed LINKER:-z,relro,-z,now)
