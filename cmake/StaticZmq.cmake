# How gpusum.pc brings ZeroMQ into a static link: sets GPUSUM_PC_REQUIRES or GPUSUM_PC_LIBS.
#
# It names ZeroMQ's own pkg-config file if a static program links with that. On Debian none does,
# because its libzmq.a needs Kerberos, which Debian ships only as shared libraries. There ZeroMQ
# stays shared, even where the program asks the linker for archives.

include(CheckCSourceCompiles)
include(CMakePushCheckState)

cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_INCLUDES ${zmq_INCLUDE_DIRS})
set(CMAKE_REQUIRED_LIBRARIES -static ${zmq_STATIC_LDFLAGS})
check_c_source_compiles("#include <zmq.h>\nint main(void) { return !zmq_ctx_new(); }"
                        GPUSUM_ZMQ_LINKS_STATICALLY)
cmake_pop_check_state()

if(GPUSUM_ZMQ_LINKS_STATICALLY)
  set(GPUSUM_PC_REQUIRES libzmq)
else()
  set(GPUSUM_PC_LIBS "-Wl,--push-state,-Bdynamic -lzmq -Wl,--pop-state")
endif()
