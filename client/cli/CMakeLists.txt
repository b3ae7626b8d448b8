# The parsers are a library of their own, so that the fuzzers can link them.
add_library(formats STATIC
  formats/foreign.c formats/format.c formats/json_text.c formats/npy.c formats/raw.c
  formats/safetensors.c formats/shard_index.c formats/tensor.c
)
target_link_libraries(formats PUBLIC protocol PkgConfig::jansson)

add_executable(gpu-sum
  add/add.c add/backend.c add/batches.c add/changes.c add/cutting.c add/destination.c
  add/differences.c add/fault.c add/frames.c add/input.c add/layout.c add/listing.c
  add/mapped_file.c add/match.c add/model_folder.c add/operand.c add/options.c add/output.c
  add/output_folder.c add/path.c add/pattern.c add/plan.c add/probe.c add/rename_guess.c
  add/renames.c add/reorder.c add/result_type.c add/shard_sum.c add/side_files.c add/slab.c
  add/summary.c add/temporary.c
  bench/arrays.c bench/bench.c bench/client.c bench/options.c bench/pusher.c bench/ranks.c
  bench/report.c
  total/options.c total/pull.c total/push.c total/total.c
  cli.c info.c keygen.c main.c parallel.c progress.c transport.c
)
target_link_libraries(gpu-sum PRIVATE gpusum_static formats kernels_cpu model PkgConfig::zmq)
install(TARGETS gpu-sum COMPONENT client)
