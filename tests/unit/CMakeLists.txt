# unit_test(NAME LIBRARY...) builds test_NAME.c into bin/test_NAME.
function(unit_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

unit_test(wire protocol)
unit_test(sum_spec protocol)
unit_test(units common)
unit_test(keyfile protocol)
unit_test(log service_base)
unit_test(config service_base)
