# The code that reads other people's bytes, built once more under the address and undefined-behaviour sanitizers. None
# of it needs LLVM. tools/sanitize builds and runs these targets.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -g1)
set(root ${PROJECT_SOURCE_DIR})

find_package(nlohmann_json REQUIRED)
heddle_sources(sources ${root}/runtime)
add_library(sanitized_runtime STATIC ${sources} ${root}/src/op/host_tensor.cpp ${root}/tools/heddle/files/safetensors.cpp)
heddle_target(sanitized_runtime)
target_compile_options(sanitized_runtime PUBLIC ${sanitizers} PRIVATE -O1 -fsanitize=fuzzer-no-link)
target_include_directories(sanitized_runtime PUBLIC ${root}/include)
target_include_directories(sanitized_runtime SYSTEM PRIVATE ${CudaParts_INCLUDE_DIR} ${HEDDLE_DLPACK_DIR})
target_link_libraries(sanitized_runtime PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(sanitized_runtime PUBLIC ${sanitizers})

add_executable(sanitized_tests ../support/main.cpp ../support/checks.cpp ../support/numbers.cpp
  ../runtime/binding_test.cpp ../runtime/dtype_test.cpp ../runtime/tensor_test.cpp ../tools/safetensors_test.cpp)
heddle_target(sanitized_tests)
target_compile_options(sanitized_tests PRIVATE -O0)
target_link_libraries(sanitized_tests PRIVATE sanitized_runtime Catch2::Catch2)

# clang-tidy sees these files through their ordinary targets.
set_target_properties(sanitized_runtime sanitized_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

foreach(fuzzer fuzz_artifact fuzz_bundle fuzz_safetensors)
  add_executable(${fuzzer} ${fuzzer}.cpp)
  heddle_target(${fuzzer})
  target_link_libraries(${fuzzer} PRIVATE sanitized_runtime)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()
