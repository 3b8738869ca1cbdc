find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# All but main(), for the tests to use too.
heddle_sources(sources heddle)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(heddle_tool OBJECT ${sources})
heddle_target(heddle_tool)
heddle_optimize(heddle_tool -O1)
target_link_libraries(heddle_tool PUBLIC $<LINK_LIBRARY:WHOLE_ARCHIVE,heddle_sample_operations> nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_precompile_headers(heddle_tool PRIVATE <algorithm> <cmath> <functional> <map> <memory> <optional> <random> <span>
                                              <variant> <fmt/core.h>)

add_executable(heddle_launcher heddle/main.cpp)
heddle_target(heddle_launcher)
set_target_properties(heddle_launcher PROPERTIES OUTPUT_NAME heddle)
target_link_libraries(heddle_launcher PRIVATE heddle_tool CLI11::CLI11)

# Parsing a command line and printing JSON are slow to optimise and gain nothing from it.
set_source_files_properties(heddle/main.cpp heddle/commands/bench.cpp heddle/commands/bundle.cpp
  heddle/commands/compile.cpp heddle/commands/run.cpp heddle/commands/tune.cpp
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

foreach(benchmark launch_cost bundle_cost new_size_cost)
  add_executable(${benchmark} benchmarks/${benchmark}.cpp)
  heddle_target(${benchmark})
  target_include_directories(${benchmark} SYSTEM PRIVATE ${CudaParts_INCLUDE_DIR})
  target_link_libraries(${benchmark} PRIVATE heddle::runtime ${CMAKE_DL_LIBS})
endforeach()
target_link_libraries(new_size_cost PRIVATE heddle::heddle)

add_executable(simulator_growth benchmarks/simulator_growth.cpp)
heddle_target(simulator_growth)
target_link_libraries(simulator_growth PRIVATE heddle::heddle)

# The programs that fit the GEMM's cost model to a card.
foreach(program sweep fit)
  add_executable(gemm_${program} gemm_model/${program}.cpp)
  heddle_target(gemm_${program})
  heddle_optimize(gemm_${program} -O1)
  target_link_libraries(gemm_${program} PRIVATE heddle_tool)
endforeach()
