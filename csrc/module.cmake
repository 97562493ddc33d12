find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# A Python module. Its bindings compile as one unit, since each file would spend most of its time on pybind11 itself.
# So their names must differ, and none may have compiler settings of its own.
function(add_native_module name)
  cmake_parse_arguments(given "" "" "BINDINGS;SOURCES" ${ARGN})
  pybind11_add_module(${name} NO_EXTRAS ${given_BINDINGS} ${given_SOURCES})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${given_BINDINGS} PROPERTIES UNITY_GROUP bindings)
endfunction()
