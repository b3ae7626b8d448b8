add_library(protocol STATIC names.c sum.c wire.c)
target_link_libraries(protocol PUBLIC common)
