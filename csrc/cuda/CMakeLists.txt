file(GLOB kernels CONFIGURE_DEPENDS *.cu)
file(GLOB bindings CONFIGURE_DEPENDS *.cpp)
add_native_module(_neuroforest_cuda BINDINGS ${bindings} SOURCES ${kernels})

# NF_CUDA_CODE lists nvcc's targets, such as sm_90a and compute_80.
foreach(code ${NF_CUDA_CODE})
  string(REPLACE "sm_" "compute_" virtual ${code})
  target_compile_options(_neuroforest_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=${virtual},code=${code}>)
endforeach()
string(REPLACE ";" " " architectures "${NF_CUDA_CODE}")
target_compile_definitions(_neuroforest_cuda PRIVATE
  NF_MODULE=_neuroforest_cuda "$<$<COMPILE_LANGUAGE:CXX>:NF_ARCHITECTURES=\"${architectures}\">")

# A static runtime lets the module import on a machine with no driver.
set_target_properties(_neuroforest_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
