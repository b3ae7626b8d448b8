add_executable(batch batch.c)
target_link_libraries(batch PRIVATE gpusum)
