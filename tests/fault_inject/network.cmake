# The network faults. The cases in network/ are written once and linked into a program for each
# medium: TCP, GPU buffers over TCP, and verbs.

set(folder ${CMAKE_CURRENT_LIST_DIR}/network)
add_library(network_common OBJECT ${folder}/drill.c ${folder}/drill_rank.c ${folder}/strike.c
            ${folder}/failover_cases.c ${folder}/outage_cases.c ${folder}/flood_cases.c
            ${folder}/window_cases.c)
target_link_libraries(network_common PUBLIC belay_scenarios belay)

# network_program(<name> <source in network/>...)
function(network_program name)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE network_common)
endfunction()

network_program(fault_inject_network medium_tcp.c tcp_cases.c return_cases.c patience_cases.c
                heartbeat_cases.c discovery_cases.c strand_cases.c)
add_test(NAME fault_inject.network COMMAND fault_inject_network)
set_tests_properties(fault_inject.network PROPERTIES SKIP_RETURN_CODE 77 LABELS fault_inject
                     COST 90)

if(BELAY_HAS_CUDA)
  network_program(gpu_network medium_gpu.c tcp_cases.c strand_cases.c)
  add_test(NAME gpu.network COMMAND gpu_network)
  set_tests_properties(gpu.network PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu RESOURCE_LOCK gpu)
endif()

if(BELAY_HAS_VERBS)
  network_program(softroce_verbs medium_verbs.c verbs_cases.c return_cases.c patience_cases.c)
  add_executable(softroce_wire ${folder}/verbs_wire_test.c)
  target_link_libraries(softroce_wire PRIVATE belay_cluster belay_harness belay_internals)
  # The guest sees the folder that it is started in, wherever that is.
  add_test(NAME softroce.verbs WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/tests/rig/softroce-vm --timeout 800
                   -- env TEST_SLOWDOWN=3 sh -c "bin/softroce_wire && bin/softroce_verbs || exit 1")
else()
  add_test(NAME softroce.verbs COMMAND sh -c
           "echo 'skipped: built without verbs'; test \"$CI\" != true && exit 77")
endif()
# With a second CPU, the guest reorders packets and Soft-RoCE loses rails that nobody broke.
set_tests_properties(softroce.verbs PROPERTIES SKIP_RETURN_CODE 77 LABELS softroce RUN_SERIAL ON
                     ENVIRONMENT "SOFTROCE_NODES=3;SOFTROCE_RAILS=2;SOFTROCE_CPUS=1")
