add_library(model STATIC copied.c floats.c metadata.c model.c name_list.c)
target_link_libraries(model PUBLIC kernels_cpu PkgConfig::jansson)

# The scan for infinities and NaNs vectorises only at -O3, which distributions do not pass.
set_source_files_properties(floats.c PROPERTIES COMPILE_OPTIONS -O3)
