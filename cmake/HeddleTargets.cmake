# What all of Heddle's own targets have in common.

function(heddle_target name)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                                         $<$<BOOL:${HEDDLE_WERROR}>:-Werror>
                                         # GCC 12 reports false overlaps and overruns inside std::string and std::vector.
                                         $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-stringop-overflow -Wno-array-bounds -Wno-maybe-uninitialized>
                                         # Findings and errors then name files as the repository does.
                                         -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
                                         $<$<BOOL:${HEDDLE_QUICK_BUILD}>:-O0>)
  # GCC 13 takes any reference that a call returns for one into its temporary arguments.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    target_compile_options(${name} PRIVATE -Wno-dangling-reference)
  endif()
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()

# Makes a target that ships look for libraries in the given folders alone. Where CMake has to change that list on
# installing, it pads the built file's with empty entries, which the loader takes for the current folder.
function(heddle_library_search name)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "${ARGN}" INSTALL_RPATH_USE_LINK_PATH ${HEDDLE_QUICK_BUILD}
                                           BUILD_WITH_INSTALL_RPATH ${HEDDLE_BUILDS_AS_INSTALLED})
  # A RUNPATH, which LD_LIBRARY_PATH can override. Not every linker makes that kind unasked.
  target_link_options(${name} PRIVATE LINKER:--enable-new-dtags)
endfunction()

# How the code of a shared library is compiled.
function(heddle_library_code name)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # A project that fetches Heddle and names no build type still gets a fast compiler and fast launches.
  if(NOT HEDDLE_QUICK_BUILD)
    target_compile_options(${name} PRIVATE $<$<CONFIG:>:-O2>)
  endif()
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endfunction()

# A shared library that exports Heddle's names and nothing else.
function(heddle_library name alias)
  heddle_target(${name})
  heddle_library_code(${name})
  add_library(heddle::${alias} ALIAS ${name})
  # The soname follows the C API's binary interface, which releases keep, and not the release's number.
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${alias} SOVERSION 0
                                           LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  heddle_library_search(${name} $ORIGIN)
  target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/keep_statics_at_exit.cpp)
  target_link_options(${name} PRIVATE LINKER:--wrap=__cxa_atexit,-z,nodelete)
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
                                      LINKER:--gc-sections,--exclude-libs,ALL,--as-needed,--build-id)
endfunction()

# For code whose speed nobody waits on: compiles a whole target at a lower level. GCC crashes on a precompiled header
# of another level than the source's, so a single file that sets its own level must skip the header.
function(heddle_optimize name level)
  if(NOT HEDDLE_QUICK_BUILD)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:${level}>)
  endif()
endfunction()

# Sets `variable` to the sources in the given folders, so that a new file needs no edit here.
function(heddle_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
