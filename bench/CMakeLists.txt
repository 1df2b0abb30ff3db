# The programs behind bench/run. Those whose peer is not installed are left out.

add_library(bench_parts STATIC contender.c)
target_link_libraries(bench_parts PUBLIC belay_tool_parts Threads::Threads)

add_executable(bench_bare bare.c)
target_link_libraries(bench_bare PRIVATE bench_parts)

add_executable(bench_lifecycle lifecycle.c lifecycle_libraries.c lifecycle_stories.c)
target_link_libraries(bench_lifecycle PRIVATE bench_parts belay_cluster)

# The library's own objects, so that the linker can put a switch before the recorder.
add_executable(bench_recorder recorder.c $<TARGET_OBJECTS:belay_objects>)
target_link_libraries(bench_recorder PRIVATE belay_tool_parts belay_dependencies)
foreach(name post start end)
  target_link_options(bench_recorder PRIVATE LINKER:--wrap=recorder_${name})
endforeach()

add_executable(bench_failover failover.c failover_pair.c)
target_link_libraries(bench_failover PRIVATE belay_cluster belay::belay Threads::Threads m)

if(BELAY_HAS_CUDA)
  add_executable(bench_windows windows.c)
  belay_cuda_sources(bench_windows window_kernels.cu)
  target_link_libraries(bench_windows PRIVATE belay_tool_parts)
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(bench_beside_mpi compare.c peer_mpi.c)
  target_link_libraries(bench_beside_mpi PRIVATE bench_parts MPI::MPI_C)
endif()

if(BELAY_HAS_CUDA)
  add_executable(bench_drop_in drop_in.c)
  target_include_directories(bench_drop_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bench_drop_in PRIVATE bench_parts belay_nccl)
endif()

# Only NCCL's header is needed: the library is named when the benchmark runs.
if(BELAY_HAS_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(BELAY_HAS_CUDA AND NCCL_INCLUDE_DIR)
  add_library(bench_nccl STATIC nccl_loader.c)
  target_include_directories(bench_nccl SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  target_link_libraries(bench_nccl PUBLIC bench_parts ${CMAKE_DL_LIBS})
  add_executable(bench_beside_nccl compare.c peer_nccl.c bare_contender.c)
  belay_cuda_sources(bench_beside_nccl HOPPER bare_exchange.cu)
  target_link_libraries(bench_beside_nccl PRIVATE bench_nccl)
  target_link_libraries(bench_lifecycle PRIVATE bench_nccl)
endif()
target_compile_definitions(bench_lifecycle PRIVATE BENCH_HAS_NCCL=$<TARGET_EXISTS:bench_nccl>)
