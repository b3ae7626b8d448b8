add_library(service_base STATIC
  config/address.c config/config.c config/keys.c config/memory_budget.c config/syntax.c
  config/value.c
  observe/log.c
)
target_link_libraries(service_base PUBLIC protocol PkgConfig::config PkgConfig::jansson)

# Totals and the engine under them are apart from the rest, for the fuzzers.
add_library(service_totals STATIC
  engine/cpu/run.c engine/cpu/store.c engine/devices.c engine/engine.c engine/pipeline.c
  engine/queue.c
  totals/buffers.c totals/contributors.c totals/fold.c totals/folder.c totals/kept.c
  totals/receipts.c totals/saved.c totals/snapshot.c totals/staged.c totals/total.c totals/totals.c
)
target_link_libraries(service_totals PUBLIC service_base model PkgConfig::systemd PkgConfig::zlib)

add_library(service_core OBJECT
  main.c port_owner.c reload.c server.c signals.c start_check.c tune.c
  observe/info.c observe/metrics.c observe/metrics_text.c observe/stats.c observe/trace.c
  operations/arrays.c operations/blocks.c operations/clients.c operations/mapping.c
  operations/meetings.c operations/operations.c operations/part.c operations/queries.c
  operations/ranks.c operations/sum.c operations/work.c
  operations/totals/call.c operations/totals/naming.c operations/totals/pull.c
  operations/totals/push.c operations/totals/ranges.c operations/totals/thread.c
  operations/totals/transfer.c
  transport/listeners.c
  transport/shm/channels.c transport/shm/sessions.c transport/shm/transport.c
  transport/zmq/connections.c transport/zmq/memory_guard.c transport/zmq/requests.c
  transport/zmq/router.c transport/zmq/peers.c transport/zmq/shedding.c transport/zmq/stalls.c
  transport/zmq/transport.c
)
target_link_libraries(service_core PUBLIC service_totals kernels_cpu zmqx PkgConfig::microhttpd)

set(cuda_sources host.c lending.c link_limit.c pinning.c requirements.c run.c setup.c store.c)
list(TRANSFORM cuda_sources PREPEND engine/cuda/)
list(APPEND cuda_sources ../common/gpu_driver.c)

add_executable(gpu-sumd)
target_link_libraries(gpu-sumd PRIVATE service_core)
if(GPUSUM_HAVE_CUDA)
  target_sources(gpu-sumd PRIVATE ${cuda_sources})
  target_link_libraries(gpu-sumd PRIVATE kernels_cuda ${CMAKE_DL_LIBS})
  target_compile_definitions(gpu-sumd PRIVATE GPUSUM_OLDEST_GPU=${GPUSUM_OLDEST_GPU})
else()
  target_sources(gpu-sumd PRIVATE engine/cuda/absent.c)
  target_compile_definitions(gpu-sumd PRIVATE GPUSUM_WHY_NO_CUDA="${GPUSUM_WHY_NO_CUDA}")
endif()
install(TARGETS gpu-sumd COMPONENT worker)

if(GPUSUM_TESTS)
  add_executable(gpu-sumd-standin ${cuda_sources} ../tests/standin/driver.c)
  target_link_libraries(gpu-sumd-standin PRIVATE service_core cuda_standin ${CMAKE_DL_LIBS})
  # It finds the stand-in driver in itself.
  target_compile_definitions(gpu-sumd-standin PRIVATE GPU_DRIVER_FILE=NULL STANDIN_WITH_RUNTIME)
  set_target_properties(gpu-sumd-standin PROPERTIES ENABLE_EXPORTS ON)
endif()
