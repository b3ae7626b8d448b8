# Apart from the rest, for the fuzzers.
add_library(formats STATIC
  formats/foreign.c formats/format.c formats/npy.c formats/raw.c formats/safetensors.c
  formats/tensor.c
)
target_link_libraries(formats PUBLIC protocol PkgConfig::jansson)

add_executable(gpu-sum
  add/add.c add/backend.c add/changes.c add/cutting.c add/fault.c add/input.c add/mapped_file.c
  add/options.c add/output.c add/pattern.c add/plan.c add/probe.c
  add/reorder.c add/slab.c add/stream.c add/summary.c
  bench/arrays.c bench/bench.c bench/client.c bench/options.c bench/pusher.c bench/ranks.c
  bench/report.c
  total/options.c total/pull.c total/push.c total/total.c
  cli.c info.c keygen.c main.c parallel.c progress.c transport.c
)
target_link_libraries(gpu-sum PRIVATE gpusum_static formats kernels_cpu model PkgConfig::zmq)
install(TARGETS gpu-sum COMPONENT client)
