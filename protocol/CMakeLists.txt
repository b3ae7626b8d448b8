add_library(protocol STATIC channel.c endpoint.c keyfile.c layout.c names.c phrases.c sum.c wire.c)
target_link_libraries(protocol PUBLIC common)
