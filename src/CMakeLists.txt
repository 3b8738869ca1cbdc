set(standard_headers <algorithm> <bit> <cmath> <functional> <map> <memory> <numeric> <optional> <span> <string>
                     <unordered_map> <variant> <vector> <fmt/core.h>)

# The code that records kernels is half of the library, and runs for milliseconds, so it is built for a short build.
heddle_sources(sources dsl tile blocks kernels)
add_library(heddle_recording OBJECT ${sources})
heddle_target(heddle_recording)
heddle_library_code(heddle_recording)
heddle_optimize(heddle_recording -O1)
target_precompile_headers(heddle_recording PRIVATE ${standard_headers} ${PROJECT_SOURCE_DIR}/include/heddle/dsl.h)

heddle_sources(sources ir codegen sim jit op)
add_library(heddle SHARED ${sources} $<TARGET_OBJECTS:heddle_recording>)
heddle_library(heddle heddle)
target_include_directories(heddle SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(heddle PUBLIC heddle::runtime PRIVATE ${HEDDLE_LLVM_LIBRARIES} Boost::context Threads::Threads)
target_precompile_headers(heddle PRIVATE ${standard_headers})
set_source_files_properties(codegen/assembler.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_BUILD_PTXAS="${CudaParts_PTXAS}")
set_source_files_properties(op/host_compiler.cpp PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_BUILD_HEADERS="${PROJECT_SOURCE_DIR}/include")

# The simulator's inner loops are optimised in every build.
heddle_sources(simulator sim)
list(FILTER simulator INCLUDE REGEX "clock|engine|matrix|races|state|sim/memory|models/(memory|mbarrier|mma|tma|wgmma)[.]")
set_source_files_properties(${simulator} PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize" SKIP_PRECOMPILE_HEADERS ON)
