# Every test_<stem>.py is a CTest test python.<stem>. scripts/test names an interpreter that has
# NumPy and PyTorch.

set(BELAY_TEST_PYTHON python3 CACHE STRING "The interpreter for the Python package's tests")

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  get_filename_component(stem ${script} NAME_WE)
  string(REGEX REPLACE "^test_" "python." name ${stem})
  add_test(NAME ${name} COMMAND ${BELAY_TEST_PYTHON} -B ${script} ${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS python)
  if(name MATCHES "gpu|cuda|manual")
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK gpu)
  endif()
endforeach()
