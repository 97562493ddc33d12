set(BINDINGS
    axis_bindings.cpp
    balance_bindings.cpp
    bindings.cpp
    compare_bindings.cpp
    deeptab_bindings.cpp
    entmax_bindings.cpp
    forest_bindings.cpp
    grouped_bindings.cpp
    grower_bindings.cpp
    routing_bindings.cpp)
set(HOST_SOURCES grower.cpp isa.cpp plan.cpp run.cpp skipping.cpp strategy.cpp)
set(KERNEL_SOURCES
    kernels/across_trees.cpp
    kernels/axis_few_rows.cpp
    kernels/axis_hard.cpp
    kernels/axis_soft.cpp
    kernels/backward.cpp
    kernels/entmax.cpp
    kernels/factored.cpp
    kernels/forward.cpp
    kernels/grouped.cpp
    kernels/lanewise.cpp
    kernels/oblivious.cpp
    kernels/one_path.cpp
    kernels/panels.cpp
    kernels/products.cpp
    kernels/reached.cpp
    kernels/table.cpp
    kernels/transpose.cpp
    kernels/visits.cpp
    kernels/walk.cpp)

add_native_module(_neuroforest_cpu BINDINGS ${BINDINGS} SOURCES ${HOST_SOURCES})

# Torch has already loaded libgomp, so the two share one pool of threads. Torch for macOS has another runtime.
if(NOT APPLE)
  target_link_libraries(_neuroforest_cpu PRIVATE gomp)
endif()

# A gate is a long chain of dependent steps. Only with these does GCC interleave several on x86.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(kernels/axis_soft.cpp kernels/factored.cpp kernels/walk.cpp
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

# Compiles the kernels for one instruction set, in float and in double, each in a namespace of its own.
function(add_kernels isa)
  foreach(real float double)
    set(variant ${isa}_${real})
    add_library(${variant} OBJECT ${KERNEL_SOURCES})
    target_compile_definitions(${variant} PRIVATE NF_VARIANT=${variant} NF_REAL=${real})
    target_compile_options(${variant} PRIVATE -O2 -ffp-contract=fast -fno-math-errno ${ARGN})
    target_sources(_neuroforest_cpu PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endfunction()

# Portable comes first: of an inline function that several objects share, the linker keeps the first copy.
add_kernels(portable)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" COMPILES_FOR_X86)
if(COMPILES_FOR_X86)
  target_compile_definitions(_neuroforest_cpu PRIVATE NF_X86_KERNELS)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
endif()
