# The tool, the examples, the benchmarks and the installed tree, used as a person would.

belay_test_program(tool ${CMAKE_CURRENT_SOURCE_DIR}/data_test.c belay_check belay_tool_parts)

# The tool on a library that gets an element wrong.
add_executable(tool_faulty_belay faulty_allreduce.c)
target_link_libraries(tool_faulty_belay PRIVATE belay_tool_commands)
target_link_options(tool_faulty_belay PRIVATE LINKER:--wrap=belay_allreduce)

add_executable(tool_steady steady.c)
target_link_libraries(tool_steady PRIVATE belay_tool_parts)

add_executable(tool_puppet puppet.c)
target_link_libraries(tool_puppet PRIVATE belay)

set(scripts status trace chaos run respawn perf info launchers examples)
# These link the library to programs that have no sanitizer, or do not use it.
if(NOT BELAY_SANITIZE)
  list(APPEND scripts install drop_in manual layers)
  if(BELAY_HAS_CUDA AND NOT BELAY_KERNEL_IMAGES)
    list(APPEND scripts kernel_images)
  endif()
  if(BELAY_BENCH)
    list(APPEND scripts bench)
  endif()
endif()

find_program(PYTHON python3)
foreach(name ${scripts})
  if(PYTHON)
    add_test(NAME tool.${name} COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py
                                       ${PROJECT_BINARY_DIR})
  else()
    add_test(NAME tool.${name} COMMAND sh -c "echo 'skipped: there is no python3'; exit 77")
  endif()
  set_tests_properties(tool.${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS tool)
endforeach()
set_tests_properties(tool.perf tool.examples PROPERTIES RESOURCE_LOCK gpu)
set_property(TEST tool.perf APPEND PROPERTY LABELS arithmetic)
set_tests_properties(tool.chaos PROPERTIES COST 90)
if(TEST tool.manual AND BELAY_HAS_CUDA)
  set_tests_properties(tool.manual PROPERTIES RESOURCE_LOCK gpu
                       ENVIRONMENT TEST_NVCC=${CUDAToolkit_NVCC_EXECUTABLE})
endif()
