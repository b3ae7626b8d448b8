# Apart from the rest, for the fuzzers.
add_library(formats STATIC
  formats/format.c formats/npy.c formats/raw.c formats/safetensors.c formats/tensor.c
)
target_link_libraries(formats PUBLIC protocol PkgConfig::jansson)

add_library(command OBJECT
  add/add.c add/crew.c add/input.c add/options.c add/output.c add/plan.c add/progress.c
  add/reorder.c add/slab.c add/stream.c
  bench.c bench_arrays.c bench_client.c bench_options.c bench_report.c bench_threads.c
  cli.c
  info.c
  keygen.c
  main.c
)
target_include_directories(command PRIVATE ../include)
target_link_libraries(command PUBLIC formats kernels_cpu PkgConfig::zmq)
