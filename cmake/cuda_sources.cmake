# belay_cuda_sources(<target> [HOPPER] <source.cu>...): adds CUDA C++ to a C target. Compute
# capability 9.0 gets machine code; the driver compiles the PTX for the others. Only with HOPPER can
# the code use what is new in 9.0, and it is then compiled twice.
function(belay_cuda_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 given HOPPER "" "")
  set(features compute_$<IF:$<BOOL:${given_HOPPER}>,90,80>)
  foreach(source ${given_UNPARSED_ARGUMENTS})
    get_filename_component(stem ${source} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}_${stem}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O2 -Xcompiler=-fPIC,-Wall
              -gencode=arch=${features},code=sm_90 -gencode=arch=compute_80,code=compute_80
              $<$<BOOL:${BELAY_WERROR}>:-Werror=all-warnings>
              -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR} -MD -MF ${object}.d
              -c -o ${object} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMAND_EXPAND_LISTS)
    target_sources(${target} PRIVATE ${object})
  endforeach()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${target} PRIVATE CUDA::cudart_static stdc++)
endfunction()
