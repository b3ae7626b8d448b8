if(GPUSUM_HAVE_CUDA)
  # For kernels.py. Its CUDA runtime stays apart from the one that PyTorch loads.
  add_library(kernel_bench MODULE kernel_bench.cu)
  target_link_libraries(kernel_bench PRIVATE kernels_cuda)
  target_link_options(kernel_bench PRIVATE LINKER:--exclude-libs,ALL)
endif()

add_library(c_loops MODULE c_loops.c)
target_link_libraries(c_loops PRIVATE gpusum_static)
