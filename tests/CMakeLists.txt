# Every tests/<folder>/<stem>_test.c is a program <folder>_<stem>, and a CTest test <folder>.<stem>
# with the folder as its label. A folder's other sources are a library for its programs.

add_library(belay_check STATIC harness/check.c)
target_include_directories(belay_check PUBLIC . ${PROJECT_SOURCE_DIR}/include)

# Jobs of rank processes. A program links it with either belay or belay_internals.
add_library(belay_harness STATIC harness/board.c harness/buffer.c harness/expect.c harness/job.c
            harness/process.c harness/rank.c harness/reference.c harness/trial.c
            harness/operation.c harness/trial_post.c harness/window.c)
target_link_libraries(belay_harness PUBLIC belay_check Threads::Threads m)
if(BELAY_HAS_CUDA)
  target_sources(belay_harness PRIVATE harness/device.c)
  target_link_libraries(belay_harness PUBLIC CUDA::cudart_static)
else()
  target_sources(belay_harness PRIVATE harness/device_absent.c)
endif()
# These loop over private copies of each buffer, which is most of a test's time.
set_source_files_properties(harness/reference.c harness/trial.c harness/window.c PROPERTIES
                            COMPILE_OPTIONS "-O2;-ffp-contract=off;-fno-sanitize=thread,address")

# Stories that hold for host and device buffers alike.
file(GLOB scenarios CONFIGURE_DEPENDS scenarios/*.c)
add_library(belay_scenarios STATIC ${scenarios})
target_link_libraries(belay_scenarios PUBLIC belay_harness belay_cluster)

# belay_test_program(<folder> <source> <library>...)
function(belay_test_program folder source)
  get_filename_component(program ${source} NAME_WE)
  string(REGEX REPLACE "_test$" "" stem ${program})
  add_executable(${folder}_${stem} ${source})
  target_link_libraries(${folder}_${stem} PRIVATE ${ARGN})
  add_test(NAME ${folder}.${stem} COMMAND ${folder}_${stem})
  set_tests_properties(${folder}.${stem} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${folder})
  if(folder STREQUAL gpu)
    set_tests_properties(${folder}.${stem} PROPERTIES RESOURCE_LOCK gpu)
  endif()
endfunction()

# belay_test_folder(<folder> LIBRARIES <library>... [EXCEPT <regex>])
function(belay_test_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXCEPT LIBRARIES)
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/*.c)
  if(arg_EXCEPT)
    list(FILTER programs EXCLUDE REGEX "/${folder}/(${arg_EXCEPT})[^/]*$")
  endif()
  set(support ${programs})
  list(FILTER programs INCLUDE REGEX "_test\\.c$")
  list(FILTER support EXCLUDE REGEX "_test\\.c$")
  if(support)
    add_library(${folder}_support STATIC ${support})
    target_link_libraries(${folder}_support PUBLIC ${arg_LIBRARIES})
    set(arg_LIBRARIES ${folder}_support)
  endif()
  foreach(source ${programs})
    belay_test_program(${folder} ${source} ${arg_LIBRARIES})
  endforeach()
endfunction()

belay_test_folder(unit LIBRARIES belay_check belay_internals)
belay_test_folder(sim LIBRARIES belay_check belay_internals)
# TSan has nothing to find in these, and makes them slow.
set_property(TEST unit.collectives unit.detector unit.executor unit.reduce unit.schedule
             sim.link_chaos sim.link_timing APPEND PROPERTY LABELS one_thread)
add_subdirectory(sim/agreement)
belay_test_folder(api LIBRARIES belay_scenarios belay)
belay_test_folder(fault_inject LIBRARIES belay_scenarios belay
                  EXCEPT "network|shortage|forged|impostors|starved|slow_start|stalls")
belay_test_program(fault_inject fault_inject/forged_puts_test.c belay_harness belay_internals)
belay_test_folder(soak LIBRARIES belay_scenarios belay)
# One makes the machine busy, and the other takes a starved rank for a false verdict.
set_tests_properties(soak.quiet soak.faults PROPERTIES RUN_SERIAL ON)

belay_test_program(fault_inject fault_inject/starved_test.c belay_harness belay_internals)
belay_test_program(fault_inject fault_inject/slow_start_test.c belay_scenarios belay_harness
                   belay_internals)
target_sources(fault_inject_slow_start PRIVATE fault_inject/stalls.c)
foreach(name channel_send neighbours_start switchboard_dial)
  target_link_options(fault_inject_slow_start PRIVATE LINKER:--wrap=${name})
endforeach()
belay_test_program(fault_inject fault_inject/impostors_test.c belay_harness belay_internals)
target_sources(fault_inject_impostors PRIVATE fault_inject/listeners.c)
belay_test_program(fault_inject fault_inject/shortage_test.c belay_harness belay_internals)
foreach(name malloc calloc realloc aligned_alloc strdup mmap ftruncate memfd_create eventfd socket
             accept4 pthread_create)
  target_link_options(fault_inject_shortage PRIVATE LINKER:--wrap=${name})
endforeach()

if(BELAY_HAS_CUDA)
  belay_test_folder(gpu LIBRARIES belay_scenarios belay
                    EXCEPT "nccl|device_header|pinned|stack|wrap")
  belay_test_program(gpu gpu/wrap_test.c belay_harness belay_internals)
  target_link_options(gpu_wrap PRIVATE LINKER:--wrap=kernel_set_launch)
  belay_test_program(gpu gpu/pinned_test.c belay_harness belay_internals)
  belay_test_program(gpu gpu/stack_test.c belay_check belay_internals)
  include(gpu/device_header.cmake)
else()
  add_test(NAME gpu.not_built COMMAND sh -c "echo 'skipped: built without CUDA'; exit 77")
  set_tests_properties(gpu.not_built PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()

add_subdirectory(nccl)
add_subdirectory(fuzz)
include(fault_inject/network.cmake OPTIONAL)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tool/CMakeLists.txt)
  add_subdirectory(tool)
endif()

# TSan leaves out tests that spend their time on results, and use threads only as others do.
set_property(TEST api.results APPEND PROPERTY LABELS arithmetic)
# The longest start first, also where CTest knows no times yet.
set_tests_properties(fault_inject.operations fault_inject.peers fault_inject.shortage PROPERTIES
                     COST 60)
