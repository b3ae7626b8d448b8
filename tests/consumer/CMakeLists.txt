# A project of its own, which .ci/consume builds against an installed gpu-sum.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES C CXX)

find_package(gpusum REQUIRED)
configure_file(sum.c sum.cpp COPYONLY)

add_executable(find_package_c sum.c)
target_link_libraries(find_package_c PRIVATE gpusum::gpusum)

add_executable(find_package_cxx ${CMAKE_CURRENT_BINARY_DIR}/sum.cpp)
target_link_libraries(find_package_cxx PRIVATE gpusum::gpusum)

add_executable(find_package_static sum.c)
target_link_libraries(find_package_static PRIVATE gpusum::gpusum_static)
