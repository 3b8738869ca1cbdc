find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3 AND Catch2_VERSION VERSION_LESS 3.3)
  message(FATAL_ERROR "Catch2 ${Catch2_VERSION} cannot skip a test; use Catch2 2, or 3.3 or later")
endif()

heddle_sources(sources support runtime ir dsl tile blocks sim jit op kernels samples tools)
set(HEDDLE_TEST_FILTER "" CACHE STRING "Build only the test files whose paths match this regular expression")
if(HEDDLE_TEST_FILTER)
  list(FILTER sources INCLUDE REGEX "/support/|${HEDDLE_TEST_FILTER}")
endif()
add_executable(heddle_tests ${sources})
heddle_target(heddle_tests)
target_compile_options(heddle_tests PRIVATE -O0)
target_link_libraries(heddle_tests PRIVATE heddle_tool)
target_include_directories(heddle_tests SYSTEM PRIVATE ${HEDDLE_DLPACK_DIR})
if(TARGET Catch2::Catch2WithMain AND Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_link_libraries(heddle_tests PRIVATE Catch2::Catch2)
endif()
target_precompile_headers(heddle_tests PRIVATE support/testing.h <algorithm> <bit> <cmath> <filesystem> <fstream> <map>
                                               <numeric> <random> <set> <thread>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(support/numbers.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
# Beside bin/, where a test puts it in the way of a program that it starts.
add_library(mock_driver SHARED mock_driver/driver.cpp mock_driver/defaults.cpp)
heddle_target(mock_driver)
target_include_directories(mock_driver PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mock_driver SYSTEM PRIVATE ${CudaParts_INCLUDE_DIR})
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_driver)
add_executable(move_launches mock_driver/move_launches.cpp)
heddle_target(move_launches)
target_link_libraries(move_launches PRIVATE heddle::runtime)
add_dependencies(heddle_tests heddle_launcher lessons llama mock_driver move_launches)

# CTest lists the tests when it runs, so that an edit needs no new configuration.
list(FILTER sources EXCLUDE REGEX "/support/")
file(GENERATE OUTPUT listed_tests.cmake CONTENT "
set(program [[$<TARGET_FILE:heddle_tests>]])
set(sources [[${sources}]])
set(root [[${CMAKE_CURRENT_SOURCE_DIR}]])
set(cache [[${PROJECT_BINARY_DIR}/cache]])
include([[${CMAKE_CURRENT_SOURCE_DIR}/list_tests.cmake]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/listed_tests.cmake)

add_subdirectory(docs)

# What is shipped is tested as a user gets it. A quick build links the shared LLVM, and is not fit to ship.
if(HEDDLE_INSTALL AND NOT HEDDLE_QUICK_BUILD)
  add_test(NAME package/libraries COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/libraries $<TARGET_FILE_DIR:heddle>)
  add_test(NAME package/from-archive COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/from-archive ${PROJECT_BINARY_DIR})
  set_tests_properties(package/from-archive PROPERTIES TIMEOUT 600 ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endif()

option(HEDDLE_SANITIZED "Add the runtime's tests under the sanitizers, and the fuzzers; needs clang" OFF)
if(HEDDLE_SANITIZED)
  add_subdirectory(sanitized)
endif()

# The launcher, the tests and the libraries in one relocatable archive, for a GPU machine that has no LLVM.
add_custom_target(pack
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../tools/pack ${PROJECT_BINARY_DIR}
  DEPENDS heddle_launcher heddle_tests gemm_sweep launch_cost bundle_cost new_size_cost VERBATIM)
