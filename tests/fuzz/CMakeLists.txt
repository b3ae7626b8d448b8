option(GPUSUM_FUZZ "Build the libFuzzer targets" OFF)

# Without coverage in the libraries too, a fuzzer would run blind and still seem to pass.
if(GPUSUM_FUZZ AND NOT (CMAKE_C_COMPILER_ID STREQUAL "Clang"
                        AND GPUSUM_SANITIZE MATCHES "fuzzer-no-link"))
  message(FATAL_ERROR "GPUSUM_FUZZ needs -DCMAKE_C_COMPILER=clang and "
                      "-DGPUSUM_SANITIZE=address,undefined,fuzzer-no-link")
endif()

add_custom_target(fuzzers)

# fuzz_target(NAME LIBRARY...) builds fuzz_NAME.c into bin/fuzz_NAME. Its seeds are in seeds/NAME/.
function(fuzz_target name)
  if(GPUSUM_FUZZ)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
  endif()
endfunction()

if(GPUSUM_FUZZ)
  add_library(service_without_cuda OBJECT ${PROJECT_SOURCE_DIR}/service/engine/cuda/absent.c)
  target_compile_definitions(service_without_cuda PRIVATE GPUSUM_WHY_NO_CUDA="this is a fuzzer")
endif()

fuzz_target(request protocol)
fuzz_target(reply protocol)
fuzz_target(channel protocol)
fuzz_target(config service_base)
fuzz_target(npy formats)
fuzz_target(safetensors formats)
fuzz_target(shard_index formats)
fuzz_target(signatures formats)
fuzz_target(pushes service_totals service_without_cuda)
fuzz_target(saved service_totals service_without_cuda)
