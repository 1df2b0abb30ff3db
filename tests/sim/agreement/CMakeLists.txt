# The library's detector and agreement under a seeded scheduler. `sim_agreement SEED 1` traces the
# story of a seed that has failed.

add_library(sim_agreement_parts STATIC agenda.c auditor.c faults.c group.c mesh.c story.c)
target_link_libraries(sim_agreement_parts PUBLIC belay_internals)
target_include_directories(sim_agreement_parts PUBLIC ${PROJECT_SOURCE_DIR}/tests)
add_library(sim_agreement_main OBJECT main.c)
target_link_libraries(sim_agreement_main PUBLIC sim_agreement_parts)

add_executable(sim_agreement)
target_link_libraries(sim_agreement PRIVATE sim_agreement_main)
add_executable(sim_scale scale.c)
target_link_libraries(sim_scale PRIVATE sim_agreement_parts)

function(sim_test name)
  add_test(NAME sim.${name} COMMAND ${ARGN})
  set_tests_properties(sim.${name} PROPERTIES LABELS "sim;one_thread")
endfunction()

if(BELAY_SANITIZE)
  sim_test(agreement sim_agreement 0 3000)
  sim_test(scale sim_scale 256)
  return()
endif()
sim_test(agreement sim_agreement 0 20000)
sim_test(agreement_of_300 sim_agreement 0 8 300)
sim_test(agreement_of_4096 sim_agreement 0 2 4096)
sim_test(scale sim_scale 1024)

# Does the simulator find bugs? Each of these is a copy of one of the library's files with a piece of
# text replaced, which the linker takes in place of the original.
function(plant_bug name file right wrong objection)
  set(original ${PROJECT_SOURCE_DIR}/src/member/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${right}" "${wrong}" mutated "${text}")
  if(mutated STREQUAL text)
    sim_test(finds_${name} sh -c "echo '${file} no longer has the text to replace' && exit 1")
    return()
  endif()

  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  file(WRITE ${copy}.new "${mutated}")
  configure_file(${copy}.new ${copy} COPYONLY)
  add_executable(sim_bug_${name} ${copy})
  target_link_libraries(sim_bug_${name} PRIVATE sim_agreement_main)
  target_compile_options(sim_bug_${name} PRIVATE -w)
  set_target_properties(sim_bug_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  sim_test(finds_${name} sim_bug_${name} 0 20000)
  set_tests_properties(sim.finds_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${objection}")
endfunction()

plant_bug(forgotten_motion ballot.c "if (summary->accepted_in) {" "if (false) {" "decisions differ")
plant_bug(hasty_decision ballot.c "have_all &= open->branches[i].has_accepted" "" "decisions differ")
plant_bug(tie_for_both motion.c "return 2 * present > counted;\n"
          "return 2 * present > counted;\nreturn present > 0;\n" "two groups run")
plant_bug(suspicion_as_proof ballot.c "memcpy(uncounted, motion_set(sum, size, LOSS_GONE),"
          "memcpy(uncounted, view_ranks(&self->view, VIEW_GONE)," "a minority goes on")
plant_bug(nobody_disowned ballot.c "disown_those_out(self);" ";" "two groups run")
plant_bug(nothing_repeated agreement.c "ballot_repeat(self, peer);" "" "a healthy rank is lost")
