# The drop-in. Its cases run twice: on host memory, and in tests/gpu on the library itself.

add_library(nccl_program OBJECT program.c)
target_include_directories(nccl_program PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nccl_program PUBLIC belay_harness)

file(GLOB cases CONFIGURE_DEPENDS *_cases.c)
add_library(nccl_cases OBJECT ${cases})
target_link_libraries(nccl_cases PUBLIC nccl_program)

belay_test_program(nccl abi_test.c nccl_program belay_harness belay_nccl belay ${CMAKE_DL_LIBS})
belay_test_program(nccl options_test.c nccl_program belay_nccl_parts)
target_sources(nccl_options PRIVATE on_host.c)
belay_test_program(nccl on_host.c nccl_cases nccl_program belay_nccl_parts)

if(BELAY_HAS_CUDA)
  belay_test_program(gpu ../gpu/nccl_test.c nccl_cases nccl_program
                     belay_harness belay_nccl belay)
endif()
