# belay is the shared library. belay_internals is the same code as an archive, for tests.

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/src/nccl/[^/]*$")

# A file named *_absent.c stands in for a part that is not built.
if(BELAY_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/src/gpu/gpu_absent\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/src/gpu/[^/]*$")
  list(APPEND sources gpu/gpu_absent.c)
endif()
if(BELAY_HAS_VERBS)
  list(FILTER sources EXCLUDE REGEX "/src/transport/verbs_absent\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/src/transport/verbs[^/]*$")
  list(APPEND sources transport/verbs_absent.c)
endif()

add_library(belay_dependencies INTERFACE)
target_include_directories(belay_dependencies INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(belay_dependencies INTERFACE PkgConfig::LIBEVENT OpenSSL::Crypto
                      Threads::Threads ${CMAKE_DL_LIBS} m)

add_library(belay_objects OBJECT ${sources})
target_link_libraries(belay_objects PRIVATE belay_dependencies)
target_compile_definitions(belay_objects PRIVATE BELAY_VERSION="${PROJECT_VERSION}")
target_compile_options(belay_objects PRIVATE -fno-semantic-interposition -ffp-contract=off)

# The kernels are images inside the library, which the driver loads: no CUDA runtime is linked.
if(BELAY_HAS_CUDA)
  set(image_folder ${CMAKE_CURRENT_BINARY_DIR})
  if(BELAY_KERNEL_IMAGES)
    set(image_folder ${BELAY_KERNEL_IMAGES})
  endif()
  foreach(name kernels flat short one_sided)
    set(image ${image_folder}/${name}.fatbin)
    list(APPEND images ${image})
    if(BELAY_KERNEL_IMAGES)
      continue()
    endif()
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -fmad=false -fatbin --threads 0
              -gencode=arch=compute_80,code=sm_80
              -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90
              $<$<BOOL:${BELAY_WERROR}>:-Werror=all-warnings>
              -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR} -MD -MF ${image}.d
              -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.cu
      DEPENDS kernels/${name}.cu
      DEPFILE ${image}.d
      COMMAND_EXPAND_LISTS)
  endforeach()
  set_source_files_properties(gpu/kernel_set.c PROPERTIES OBJECT_DEPENDS "${images}"
                              COMPILE_DEFINITIONS BELAY_KERNEL_IMAGES="${image_folder}")
  target_sources(belay_objects PRIVATE ${images})
  target_include_directories(belay_dependencies SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
endif()

add_library(belay_internals STATIC $<TARGET_OBJECTS:belay_objects>)
target_link_libraries(belay_internals PUBLIC belay_dependencies)

add_library(belay SHARED $<TARGET_OBJECTS:belay_objects>)
add_library(belay::belay ALIAS belay)
target_link_libraries(belay PRIVATE $<BUILD_INTERFACE:belay_dependencies>)
target_include_directories(belay PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
# nodelete: Belay's threads outlive a dlclose.
target_link_options(belay PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/belay.map
                    LINKER:-z,nodelete)
set_target_properties(belay PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/belay.map)
