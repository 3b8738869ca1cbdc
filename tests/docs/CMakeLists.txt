# The manual's code, output and links, the order of the folders, the released API, and tests that these checks can fail.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

function(heddle_python_test name)
  add_test(NAME docs/${name} COMMAND Python3::Interpreter -B ${ARGN})
  set_tests_properties(docs/${name} PROPERTIES TIMEOUT 600 WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};HEDDLE_LIBRARY_DIR=$<TARGET_FILE_DIR:heddle>")
endfunction()

heddle_python_test(code check_code.py --libraries $<TARGET_FILE_DIR:heddle>)
heddle_python_test(output check_output.py --programs $<TARGET_FILE_DIR:heddle_tests>)
heddle_python_test(links check_links.py)
heddle_python_test(includes ${PROJECT_SOURCE_DIR}/tools/check-includes)
heddle_python_test(released ${PROJECT_SOURCE_DIR}/tools/check-released)
heddle_python_test(checks-can-fail -m unittest pages_test includes_test released_test)
