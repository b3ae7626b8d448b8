add_library(gpusum_objects OBJECT
  blocks.c chunk.c gpus.c gpusum.c group.c interruption.c job.c push.c scratch.c senders.c
  session.c settings.c snapshot.c total.c ../../common/gpu_driver.c
  schedule/backlog.c schedule/completions.c schedule/dispatcher.c schedule/health.c
  schedule/in_flight.c schedule/lane.c schedule/lane_pool.c schedule/lifecycle.c
  schedule/outcomes.c schedule/scheduler.c schedule/silence.c schedule/window.c
  transport/shm/transport.c transport/zmq/dealer.c transport/zmq/transport.c
)
target_include_directories(gpusum_objects PRIVATE ../include)
target_link_libraries(gpusum_objects PRIVATE protocol zmqx)

add_library(gpusum SHARED $<TARGET_OBJECTS:gpusum_objects>)
target_link_libraries(gpusum PRIVATE protocol zmqx ${CMAKE_DL_LIBS})
target_link_options(gpusum PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/gpusum.map)
set_target_properties(gpusum PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# The archive holds one object whose internal names are local, so none can clash with a program's.
set(parts $<TARGET_OBJECTS:gpusum_objects> $<TARGET_FILE:protocol> $<TARGET_FILE:zmqx>
    $<TARGET_FILE:common>)
add_custom_command(OUTPUT libgpusum.o
  COMMAND ${CMAKE_LINKER} -r -o libgpusum.o ${parts}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden libgpusum.o
  DEPENDS gpusum_objects ${parts}
  COMMAND_EXPAND_LISTS)
add_library(gpusum_static STATIC libgpusum.o)
target_link_libraries(gpusum_static INTERFACE $<BUILD_INTERFACE:PkgConfig::zmq>
                      $<INSTALL_INTERFACE:zmq> pthread ${CMAKE_DL_LIBS})
set_target_properties(gpusum_static PROPERTIES OUTPUT_NAME gpusum LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

foreach(library gpusum gpusum_static)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(gpusum-config-version.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH pc_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(gpusum.pc.in gpusum.pc @ONLY)

install(TARGETS gpusum gpusum_static EXPORT gpusum COMPONENT client)
install(FILES ../include/gpusum.h ${PROJECT_SOURCE_DIR}/include/gpusum_types.h
        TYPE INCLUDE COMPONENT client)
install(EXPORT gpusum NAMESPACE gpusum:: FILE gpusum-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/gpusum COMPONENT client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpusum-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/gpusum COMPONENT client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpusum.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT client)
