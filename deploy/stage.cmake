# CPack runs this between staging the files and packing them.

if(CPACK_GENERATOR STREQUAL "DEB")
  foreach(component IN LISTS CPACK_COMPONENTS_ALL)
    execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/debian/stage
                            ${CPACK_TEMPORARY_DIRECTORY}/${component} ${component}
                            ${CPACK_PACKAGE_VERSION} ${CPACK_PACKAGE_CONTACT}
                    COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
else()
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/bundle-libraries ${CPACK_TEMPORARY_DIRECTORY}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()
