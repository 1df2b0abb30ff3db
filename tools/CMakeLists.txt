# The belay tool. It uses the public headers only.

add_executable(belay_tool
  main.c cli.c info.c
  run.c run_keeper.c run_relay.c
  perf.c perf_data.c perf_memory.c perf_plan.c perf_report.c)
set_target_properties(belay_tool PROPERTIES OUTPUT_NAME belay)
target_link_libraries(belay_tool PRIVATE belay::belay m)
if(BELAY_HAS_CUDA)
  # The static runtime loads the driver on first use, so the tool also starts without one.
  target_link_libraries(belay_tool PRIVATE CUDA::cudart_static)
endif()
