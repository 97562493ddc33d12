file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
pybind11_add_module(_neuroforest_cuda NO_EXTRAS ${sources})

string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
target_compile_definitions(_neuroforest_cuda PRIVATE NF_ARCHITECTURES="${architectures}")
# A static runtime lets the module import on a machine with no driver.
set_target_properties(_neuroforest_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
