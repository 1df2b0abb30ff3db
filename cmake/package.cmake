# `cpack` in the build folder makes a .deb of the installed tree and the Python package.

# Only the .deb has it: pip installs the package everywhere else.
install(DIRECTORY python/belay_ccl DESTINATION lib/python3/dist-packages COMPONENT python
        EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} belay ALL / ${PROJECT_BINARY_DIR} belay python /)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME belay-ccl)
set(CPACK_PACKAGE_CONTACT "The Belay project")
set(CPACK_PACKAGE_DESCRIPTION
    "Collective communication on GPU and host buffers that does not hang: the
library and its headers, the belay tool, a drop-in for NCCL and the Python
package.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3 (>= 3.10)")
if(BELAY_HAS_VERBS)
  # Loaded at run time, so dpkg-shlibdeps does not see it.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers")
endif()

include(CPack)
