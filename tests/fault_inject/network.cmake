# The network faults. The scenarios in network/ are written once and linked into a program for each
# medium: TCP, GPU buffers over TCP, and verbs.

add_library(belay_cluster STATIC harness/cluster.c harness/cluster_netlink.c)
target_include_directories(belay_cluster PUBLIC .)

set(folder ${CMAKE_CURRENT_LIST_DIR}/network)

if(BELAY_HAS_VERBS)
  add_executable(softroce_wire ${folder}/verbs_wire_test.c)
  target_link_libraries(softroce_wire PRIVATE belay_cluster belay_harness belay_internals)
endif()
