file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
pybind11_add_module(_neuroforest_cuda NO_EXTRAS ${sources})

# NF_CUDA_CODE lists nvcc's targets, such as sm_90a and compute_80.
foreach(code ${NF_CUDA_CODE})
  string(REPLACE "sm_" "compute_" virtual ${code})
  target_compile_options(_neuroforest_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=${virtual},code=${code}>)
endforeach()
string(REPLACE ";" " " architectures "${NF_CUDA_CODE}")
set_source_files_properties(bindings.cpp PROPERTIES
  COMPILE_DEFINITIONS "NF_MODULE=_neuroforest_cuda;NF_ARCHITECTURES=\"${architectures}\"")

# A static runtime lets the module import on a machine with no driver.
set_target_properties(_neuroforest_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
