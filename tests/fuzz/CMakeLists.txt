# Each <name>_fuzz.c is a program fuzz_<name>. With BELAY_FUZZ it has libFuzzer's main; without, it
# replays the files that it is given. Either way, the test fuzz.<name> runs it on seeds/<name>/.

add_library(fuzz_support STATIC input.c lookout.c ${PROJECT_SOURCE_DIR}/tools/chaos_timeline.c)
target_include_directories(fuzz_support PUBLIC ..)
target_link_libraries(fuzz_support PUBLIC belay_cluster belay_internals)

file(GLOB targets CONFIGURE_DEPENDS *_fuzz.c)
add_custom_target(fuzzers)
foreach(source ${targets})
  string(REGEX REPLACE "^.*/|_fuzz\\.c$" "" name ${source})
  add_executable(fuzz_${name} ${source})
  add_dependencies(fuzzers fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  if(BELAY_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
  endif()
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
  add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${seeds})
  set_tests_properties(fuzz.${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS fuzz)
endforeach()
target_link_options(fuzz_job PRIVATE LINKER:--wrap=recv)
