# The shipped CUDA sources as plain C++. This folder comes first on the include path, so its headers stand in for
# CUDA's and for cuda/primitives.cuh.
cmake_minimum_required(VERSION 3.24)
project(emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
file(GLOB bindings CONFIGURE_DEPENDS ${csrc}/cuda/*.cpp)
pybind11_add_module(_emulated_cuda NO_EXTRAS ${kernels} ${bindings} fibres.cpp tensor_cores.cpp controls.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++")
set_source_files_properties(${bindings} controls.cpp PROPERTIES COMPILE_OPTIONS "-O0")
set_source_files_properties(tensor_cores.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-fno-trapping-math")
target_include_directories(_emulated_cuda PRIVATE . ${csrc})
target_compile_definitions(_emulated_cuda PRIVATE NF_MODULE=_emulated_cuda NF_ARCHITECTURES="emulator")
# A fortified longjmp refuses to change stacks.
target_compile_options(_emulated_cuda PRIVATE -O1 -U_FORTIFY_SOURCE -fno-strict-aliasing)
