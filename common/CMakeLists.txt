add_library(common STATIC cgroup.c copy.c descriptors.c error.c host.c packet.c pages.c sockets.c
            spin.c textfile.c units.c)
target_link_libraries(common PUBLIC Threads::Threads m)

add_library(zmqx STATIC zmqx.c)
target_link_libraries(zmqx PUBLIC PkgConfig::zmq)
