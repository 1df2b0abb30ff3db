# The drop-in. Its cases run twice: on host memory, and in tests/gpu on the library itself.

add_library(nccl_caller OBJECT caller.c)
target_include_directories(nccl_caller PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nccl_caller PUBLIC belay_harness)

file(GLOB cases CONFIGURE_DEPENDS *_cases.c)
add_library(nccl_cases OBJECT program.c ${cases})
target_link_libraries(nccl_cases PUBLIC nccl_caller)

belay_test_program(nccl abi_test.c nccl_caller belay_harness belay_nccl belay ${CMAKE_DL_LIBS})
belay_test_program(nccl options_test.c nccl_caller belay_nccl_parts ${CMAKE_DL_LIBS})
target_sources(nccl_options PRIVATE ${PROJECT_SOURCE_DIR}/src/nccl/device.c)
belay_test_program(nccl on_host.c nccl_cases nccl_caller belay_nccl_parts)

if(BELAY_HAS_CUDA)
  belay_test_program(gpu ../gpu/nccl_test.c nccl_cases nccl_caller belay_harness belay_nccl belay)
endif()
