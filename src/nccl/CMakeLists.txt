# The drop-in libnccl.so.2. It uses the public headers only, and builds without CUDA or NCCL.

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/device\\.c$")

# The tests link these with a device.c of their own.
add_library(belay_nccl_parts OBJECT ${sources})
target_include_directories(belay_nccl_parts PUBLIC ..)
target_link_libraries(belay_nccl_parts PUBLIC belay::belay Threads::Threads)
target_compile_options(belay_nccl_parts PRIVATE -fno-semantic-interposition)

# A folder of its own, so that only a program that asks for it gets it.
add_library(belay_nccl SHARED device.c)
target_link_libraries(belay_nccl PRIVATE belay_nccl_parts ${CMAKE_DL_LIBS})
set_target_properties(belay_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/belay/nccl
                      INSTALL_RPATH "$ORIGIN/../.."
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(belay_nccl PRIVATE LINKER:-z,defs
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS abi.h)
file(READ abi.h declarations)
string(REGEX MATCHALL "nccl[A-Za-z0-9]+\\(" functions "${declarations}")
string(REPLACE "(" "" functions "${functions}")
foreach(function ${functions})
  target_link_options(belay_nccl PRIVATE LINKER:--defsym=p${function}=${function})
endforeach()
