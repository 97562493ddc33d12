cmake_minimum_required(VERSION 3.24)
project(neuroforest LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(csrc/module.cmake)
include_directories(csrc)

add_subdirectory(csrc/cpu)

# setup.py names a compiler only where it found one. From here on, a failing nvcc is an error.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_subdirectory(csrc/cuda)
endif()
