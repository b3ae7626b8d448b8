add_library(common STATIC error.c host.c textfile.c units.c)
target_link_libraries(common PUBLIC Threads::Threads m)
