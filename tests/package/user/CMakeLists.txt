# A user's whole project. It takes Heddle from HEDDLE_URL if that is set, and otherwise from an installed package.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(HEDDLE_URL)
  include(FetchContent)
  FetchContent_Declare(heddle GIT_REPOSITORY ${HEDDLE_URL} GIT_TAG ${HEDDLE_TAG})
  FetchContent_MakeAvailable(heddle)
else()
  # The first release: every later one must still be found by a project that asks for it.
  find_package(heddle 0.1 REQUIRED)
endif()

add_executable(square square.cpp)
target_link_libraries(square PRIVATE heddle::heddle)

add_executable(inspect inspect.cpp)
target_link_libraries(inspect PRIVATE heddle::runtime)

add_executable(boundary boundary.cpp)
target_link_libraries(boundary PRIVATE heddle::heddle)
