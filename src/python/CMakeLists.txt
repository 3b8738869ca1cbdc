# The Python module. pip starts here, and builds the libraries too unless HEDDLE_LIBRARY_DIR names ready ones.
cmake_minimum_required(VERSION 3.25)
project(heddle_python LANGUAGES C CXX)

set(HEDDLE_LIBRARY_DIR "" CACHE PATH "A folder with libheddle.so and libheddle_runtime.so, built from this checkout")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

if(NOT HEDDLE_LIBRARY_DIR)
  add_subdirectory(${root} libraries)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(_native PRIVATE ${root} ${root}/include)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN CXX_SCAN_FOR_MODULES OFF)
install(TARGETS _native LIBRARY DESTINATION heddle COMPONENT python)

# The libraries lie beside the module, so that a wheel needs nothing else.
foreach(library heddle heddle_runtime)
  if(HEDDLE_LIBRARY_DIR)
    cmake_path(ABSOLUTE_PATH HEDDLE_LIBRARY_DIR BASE_DIRECTORY ${root} OUTPUT_VARIABLE folder)
    set(file ${folder}/lib${library}.so)
    if(NOT EXISTS ${file})
      message(FATAL_ERROR "HEDDLE_LIBRARY_DIR is ${folder}, which has no lib${library}.so")
    endif()
    target_link_libraries(_native PRIVATE ${file})
    install(FILES ${file} DESTINATION heddle COMPONENT python)
  else()
    target_link_libraries(_native PRIVATE ${library})
    install(TARGETS ${library} LIBRARY DESTINATION heddle COMPONENT python)
  endif()
endforeach()
