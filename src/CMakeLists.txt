heddle_sources(sources ir dsl codegen sim jit op tile blocks kernels)
add_library(heddle SHARED ${sources})
heddle_library(heddle heddle)
target_include_directories(heddle SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(heddle PUBLIC heddle::runtime PRIVATE ${HEDDLE_LLVM_LIBRARIES} Boost::context Threads::Threads)
target_precompile_headers(heddle PRIVATE <algorithm> <bit> <cmath> <functional> <map> <memory> <numeric> <optional>
                                         <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)
set_source_files_properties(codegen/assembler.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_BUILD_PTXAS="${CudaParts_PTXAS}")
set_source_files_properties(op/host_compiler.cpp PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_BUILD_HEADERS="${PROJECT_SOURCE_DIR}/include")

# The simulator's inner loops are optimised in every build.
heddle_sources(simulator sim)
list(FILTER simulator INCLUDE REGEX "clock|engine|matrix|races|state|sim/memory|models/(memory|mbarrier|mma|tma|wgmma)[.]")
set_source_files_properties(${simulator} PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize" SKIP_PRECOMPILE_HEADERS ON)
