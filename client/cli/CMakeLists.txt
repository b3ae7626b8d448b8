add_library(command OBJECT
  cli.c
  main.c
)
target_include_directories(command PRIVATE ../include)
target_link_libraries(command PUBLIC protocol PkgConfig::jansson PkgConfig::zmq)
