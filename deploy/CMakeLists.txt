# Manuals and examples for every install, and the packages that CPack makes.

set(root ${PROJECT_SOURCE_DIR})

install(FILES man/gpu-sum.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT client)
install(FILES man/gpusum.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3 COMPONENT client)
install(FILES ${root}/CHANGELOG.md ${root}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}
        COMPONENT client)
install(DIRECTORY ${root}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT client)

# Each file that a page links to as ../PATH is installed there, so that the link works.
file(GLOB pages CONFIGURE_DEPENDS ${root}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  file(READ ${page} text)
  string(REGEX MATCHALL "\\(\\.\\./[^)#]+" links "${text}")
  list(TRANSFORM links REPLACE "^\\(\\.\\./" "")
  foreach(linked IN LISTS links)
    cmake_path(GET linked PARENT_PATH folder)
    install(FILES ${root}/${linked} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${folder} COMPONENT client)
  endforeach()
endforeach()

install(FILES man/gpu-sumd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8 COMPONENT worker)
install(FILES ${root}/conf/gpu-sum.conf alerts.yml haproxy.cfg
        DESTINATION ${CMAKE_INSTALL_DATADIR}/gpu-sum COMPONENT worker)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME gpu-sum-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The gpu-sum authors <maintainers@gpu-sum.invalid>"
    CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "array sums on GPUs and CPUs")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/stage.cmake)
set(CPACK_COMPONENTS_ALL worker client)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_WORKER_PACKAGE_DEPENDS "adduser")
set(CPACK_DEBIAN_WORKER_DESCRIPTION
    "The worker, gpu-sumd, with its systemd unit. To use a GPU it needs NVIDIA's\ndriver, but not the CUDA Toolkit.")
file(GLOB CPACK_DEBIAN_WORKER_PACKAGE_CONTROL_EXTRA debian/conffiles debian/post* debian/pre*)

set(CPACK_DEBIAN_CLIENT_DESCRIPTION
    "The gpu-sum command, and the library libgpusum with its headers. They send\narrays to a worker, and need no CUDA.")
set(CPACK_DEBIAN_CLIENT_PACKAGE_SUGGESTS libzmq3-dev) # for linking statically
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

include(CPack)
