cmake_minimum_required(VERSION 4.4)
project(gpu-sum VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "A service that adds arrays on GPUs and CPUs")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(GPUSUM_CUDA "Build the CUDA device when the CUDA Toolkit is found" ON)
option(GPUSUM_TESTS "Build the tests" OFF)
set(GPUSUM_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq>=4.3)
# The flags of ZeroMQ's own dependencies are not needed. CMake orders them differently on its
# second run, which would compile most files again.
set_target_properties(PkgConfig::zmq PROPERTIES INTERFACE_COMPILE_OPTIONS ""
                      INTERFACE_INCLUDE_DIRECTORIES "${zmq_INCLUDEDIR}")
pkg_check_modules(config REQUIRED IMPORTED_TARGET libconfig)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
include(cmake/StaticZmq.cmake)

add_subdirectory(common)
add_subdirectory(protocol)
add_subdirectory(kernels)
add_subdirectory(model)
add_subdirectory(service)
add_subdirectory(client)
add_subdirectory(bench)
add_subdirectory(deploy)

if(GPUSUM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
