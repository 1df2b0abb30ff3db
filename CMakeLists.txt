cmake_minimum_required(VERSION 3.22)
project(belay VERSION 0.1.0 DESCRIPTION "Fault-tolerant, nonblocking collectives" LANGUAGES C)

option(BELAY_CUDA "Build the GPU code, if the CUDA Toolkit is found" ON)
option(BELAY_VERBS "Build the RDMA transport, if libibverbs' headers are found" ON)
option(BELAY_BENCH "Build the benchmarks; those against MPI and NCCL if they are found" ON)
option(BELAY_FUZZ "Build the fuzz targets with libFuzzer, which needs Clang" OFF)
option(BELAY_WERROR "Treat warnings as errors" OFF)
set(BELAY_SANITIZE "" CACHE STRING "Passed to -fsanitize=, such as address,undefined or thread")
set(BELAY_KERNEL_IMAGES "" CACHE PATH
    "The src folder of another build of the same source, whose kernels are then not compiled again")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wformat=2 -Wundef -Wvla
                    $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
                    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>
                    $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
                    $<$<BOOL:${BELAY_WERROR}>:-Werror>)
if(BELAY_SANITIZE)
  add_compile_options(-fsanitize=${BELAY_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BELAY_SANITIZE})
endif()
if(BELAY_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBEVENT REQUIRED IMPORTED_TARGET libevent_core>=2.1)

set(BELAY_HAS_CUDA OFF)
if(BELAY_CUDA)
  find_package(CUDAToolkit 12.4 QUIET)
  set(BELAY_HAS_CUDA ${CUDAToolkit_FOUND})
endif()
set(BELAY_HAS_VERBS OFF)
if(BELAY_VERBS)
  find_path(VERBS_INCLUDE_DIR infiniband/verbs.h)
  if(VERBS_INCLUDE_DIR)
    set(BELAY_HAS_VERBS ON)
  endif()
endif()
message(STATUS "Belay: CUDA ${BELAY_HAS_CUDA}, verbs ${BELAY_HAS_VERBS}")
add_compile_definitions(BELAY_HAS_CUDA=$<BOOL:${BELAY_HAS_CUDA}>
                        BELAY_HAS_VERBS=$<BOOL:${BELAY_HAS_VERBS}>)

include(cmake/cuda_sources.cmake)
add_subdirectory(src)
add_subdirectory(src/nccl)
add_subdirectory(tools)
include(cmake/install.cmake)
if(NOT SKBUILD) # not a wheel
  include(cmake/package.cmake)
  add_subdirectory(examples)
endif()
if(BELAY_BENCH)
  add_subdirectory(bench)
endif()

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
  # An interpreter cannot load a library that has a sanitizer.
  if(NOT BELAY_SANITIZE)
    add_subdirectory(python/tests)
  endif()
endif()
