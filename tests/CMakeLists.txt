pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

add_subdirectory(standin)
add_subdirectory(unit)
add_subdirectory(programs)
add_subdirectory(fuzz)
