# The belay tool. It uses the public headers only.

add_library(belay_cli STATIC cli.c)
target_link_libraries(belay_cli PUBLIC m)

# The benchmarks make and check their data with the same code as belay perf.
add_library(belay_tool_parts STATIC perf_data.c perf_graph.c perf_memory.c perf_operation.c
            perf_trial.c)
target_include_directories(belay_tool_parts PUBLIC .)
target_link_libraries(belay_tool_parts PUBLIC belay_cli belay::belay)
if(BELAY_HAS_CUDA)
  # The static runtime loads the driver on first use, so the tool also starts without one.
  target_link_libraries(belay_tool_parts PUBLIC CUDA::cudart_static)
endif()

# The network that belay chaos breaks, and its faults. The tests and the benchmarks use them too.
add_library(belay_cluster STATIC cluster.c cluster_netlink.c fault.c saboteur.c)
target_include_directories(belay_cluster PUBLIC .)
target_link_libraries(belay_cluster PUBLIC belay_cli)

add_library(belay_tool_commands OBJECT main.c info.c run.c run_environment.c run_keeper.c
            run_members.c run_relay.c run_request.c run_respawn.c run_signals.c
            perf.c perf_plan.c perf_report.c status.c trace.c)
target_sources(belay_tool_commands PRIVATE chaos.c chaos_conductor.c chaos_launch.c chaos_report.c
               chaos_timeline.c)
target_link_libraries(belay_tool_commands PUBLIC belay_tool_parts belay_cluster ${CMAKE_DL_LIBS})

add_executable(belay_tool)
set_target_properties(belay_tool PROPERTIES OUTPUT_NAME belay)
target_link_libraries(belay_tool PRIVATE belay_tool_commands)
