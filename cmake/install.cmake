# What `cmake --install` lays down. Every path in it is relative, so the tree can be moved and
# `--prefix` can be given at install time.

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, under the prefix")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(belay_tool PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

if(SKBUILD)
  # A wheel would hold a copy of the library for each symbolic link.
  set_target_properties(belay PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
  file(WRITE ${PROJECT_BINARY_DIR}/libbelay.so "INPUT(libbelay.so.${PROJECT_VERSION_MAJOR})\n")
  install(FILES ${PROJECT_BINARY_DIR}/libbelay.so TYPE LIB)
  set(links NAMELINK_SKIP)
endif()
install(TARGETS belay EXPORT belay LIBRARY ${links}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS belay_tool)
install(TARGETS belay_nccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/belay/nccl NAMELINK_SKIP)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/belay)
install(EXPORT belay NAMESPACE belay:: FILE belay-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(belay-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/belay-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/belay.pc.in belay.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/belay.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
