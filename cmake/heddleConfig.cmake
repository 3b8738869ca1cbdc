# Defines heddle::heddle (record, compile, simulate and launch) and heddle::runtime (load artifacts and launch).
include(${CMAKE_CURRENT_LIST_DIR}/heddleTargets.cmake)
