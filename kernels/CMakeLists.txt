add_library(kernels_cpu STATIC cpu.c)
target_link_libraries(kernels_cpu PUBLIC protocol)

# cpu_isa(NAME FLAG...) compiles the loops for one instruction set. They vectorise only at -O3,
# which distributions do not pass, and only if float exceptions need not be kept in order.
function(cpu_isa name)
  add_library(kernels_${name} OBJECT cpu_pair.c cpu_many.c cpu_pass.c)
  target_compile_definitions(kernels_${name} PRIVATE CPU_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE -O3 -fno-trapping-math ${ARGN})
  target_sources(kernels_cpu PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

cpu_isa(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  target_compile_definitions(kernels_cpu PRIVATE CPU_X86)
  cpu_isa(avx2 -mavx2 -mf16c)
  cpu_isa(avx512 -mf16c -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()

if(GPUSUM_HAVE_CUDA)
  add_library(kernels_cuda STATIC cuda.cu cuda_copy.cu cuda_pass.cu)
  target_link_libraries(kernels_cuda PUBLIC protocol CUDA::cudart_static)
endif()
