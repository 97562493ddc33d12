# The shipped CUDA sources as plain C++. This folder comes first on the include path, so its headers stand in for
# CUDA's and for cuda/primitives.cuh.
cmake_minimum_required(VERSION 3.24)
project(emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
include(${csrc}/module.cmake)

file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
file(GLOB bindings CONFIGURE_DEPENDS ${csrc}/cuda/*.cpp)
add_native_module(_emulated_cuda BINDINGS ${bindings} SOURCES ${kernels} fibres.cpp tensor_cores.cpp controls.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O1")
set_source_files_properties(fibres.cpp PROPERTIES COMPILE_OPTIONS "-O1")
set_source_files_properties(tensor_cores.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-fno-trapping-math")
target_include_directories(_emulated_cuda PRIVATE . ${csrc})
target_compile_definitions(_emulated_cuda PRIVATE NF_MODULE=_emulated_cuda NF_ARCHITECTURES="emulator")
# A fortified longjmp refuses to change stacks.
target_compile_options(_emulated_cuda PRIVATE -O0 -U_FORTIFY_SOURCE -fno-strict-aliasing)
